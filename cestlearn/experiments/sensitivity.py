"""Measure how a model's maps respond when one pool is halved in some subjects' voxels."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from cestlearn.evaluation.sensitivity import Response, largest_leaks, mean_matrix, own_shares
from cestlearn.evaluation.splits import Split
from cestlearn.experiments.parts import Part
from cestlearn.models.base import Model
from cestlearn.models.linear import LinearProjection
from cestlearn.models.sensitivity import Sensitivity

_NO_CHANGE = 1e-4
"""A pool whose fitted amplitude moves less than this is absent, and has no sensitivity."""


def responses(label: str, split: Split, probed: Sequence[tuple[Model, Part]]) -> Iterator[Response]:
    """Yield the sensitivity matrix of the parts together, each seen through its own model."""
    subject = probed[0][1].subject
    probed = [(model, part) for model, part in probed if len(part.shuffled_rows)]
    if subject.lesion_maker is None or not probed:
        return
    maker, names = subject.lesion_maker, subject.targets.names
    tested = (*maker.contrasts, *(names[column] for column in maker.amplitude_columns))
    shown_maps = [i for i, n in enumerate(names) if n.endswith("_amplitude") or n in tested]
    found = torch.stack([_change_in_maps(model, part) for model, part in probed]).sum(dim=0)
    fitted = torch.stack([part.probe_changes[1] for _, part in probed]).sum(dim=0)
    n_voxels = sum(part.n_probed for _, part in probed)
    whose = (label, max(len(model.inputs) for model, _ in probed), subject.name, split)
    probes = list(zip(maker.pools, maker.amplitude_columns, range(len(fitted)), strict=True))
    for name in maker.contrasts:  # Each is tested with the pool that changes it most.
        probes.append((name, names.index(name), int(fitted[:, names.index(name)].abs().argmax())))
    for pool, own, probe in probes:
        shown, true = found[probe].tolist(), fitted[probe].tolist()
        if abs(true[own]) > _NO_CHANGE * n_voxels:
            for column in shown_maps:
                target, shares = names[column], (shown[column], true[column])
                yield Response(*whose, pool, target, *(share / true[own] for share in shares))


def sensitivity_of(model: Model, parts: Sequence[Part]) -> Sensitivity:
    """Summarise the sensitivity matrix on the training voxels `parts`."""
    matrix = mean_matrix(responses("", Split.TRAINED_ON, [(model, part) for part in parts]))
    return Sensitivity(own_shares(matrix), largest_leaks(matrix))


def _change_in_maps(model: Model, part: Part) -> Tensor:
    """(n_pools, n_targets), summed over the probed voxels."""
    if isinstance(model, LinearProjection):
        return part.probe_changes[0][:, model.inputs] @ model.coefficients.T
    sums = []
    for source, changed, _ in (probe.of(part.voxels) for probe in part.subject.probes):
        after, before = (
            model.predict(x[:, model.inputs]) for x in (changed, part.subject.x[source])
        )
        sums.append((after - before).double().sum(dim=0))
    return torch.stack(sums)
