"""`data=matrices`: subjects from inputs and targets that need no fit."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cestlearn.core import progress
from cestlearn.core.cautions import (
    caution,
    collect_cautions,
)
from cestlearn.core.checks import Z_RANGE, check_water_dip
from cestlearn.core.disk import DiskStore
from cestlearn.core.errors import InputError, about
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.protocol import B1_MAPS, FRAME, Input, Protocol
from cestlearn.core.scan import ParameterMaps, Spectra
from cestlearn.core.schedule import SeriesPlan
from cestlearn.core.tensors import content_hash
from cestlearn.evaluation.error_measures import STANDARDISED
from cestlearn.evaluation.metrics import OUTLIER, OUTLIER_SCORE
from cestlearn.experiments.cohort import Subject
from cestlearn.experiments.datasets.base import Dataset
from cestlearn.experiments.targets import TargetFitter
from cestlearn.io.matrices import VoxelMatrices, read_pairs, split_by_subject
from cestlearn.io.offsets import read_offsets
from cestlearn.models.card import ModelCard
from cestlearn.physics.presets import PRESETS
from cestlearn.preprocessing.consistency import check_b1_order
from cestlearn.preprocessing.normalisation import plan_of
from cestlearn.settings.data_sources import MatrixData
from cestlearn.settings.scans import Reading
from cestlearn.simulation.protocols import PROTOCOLS

_DEMO_TARGETS = (*PRESETS["five_pool_7t"].free_names, B0_SHIFT)
_DEMO_SCAN = PROTOCOLS["human_7t"].cest
_MAX_BASELINE_DEVIATION = 1e-3
_RESERVED_NAMES = (
    "all", "status", STANDARDISED, "kind", "column", "b1_ut", "offset_ppm", "short_scan_frame",
    "full_scan_frame", OUTLIER, OUTLIER_SCORE,
)  # fmt: skip
"""Outputs use these beside the targets' names."""


class MatrixDataset(Dataset):
    """Subjects whose inputs and targets are given."""

    def __init__(self, source: MatrixData, seed: int):
        super().__init__(source, seed)
        self.reading = source.normalisation and Reading(normalisation=source.normalisation)

    def roles(self) -> list[str]:
        """Return each subject's role, for which the matrices have to be read."""
        with collect_cautions(silent=True):
            return [subject.role for subject in _read(self.source, None)]

    def subjects(
        self, targets: TargetFitter | None, store: DiskStore, card: ModelCard | None = None
    ) -> Iterator[Subject]:
        """Yield the training subjects, then any test subject. A `card` prescribes their columns."""
        return iter(_read(self.source, card))


def _read(data: MatrixData, card: ModelCard | None) -> list[Subject]:
    offsets_ppm, n_targets = None, None
    if data.file:
        data, n_targets = _demo_layout(data), len(_DEMO_TARGETS)
        offsets_ppm = torch.tensor(_DEMO_SCAN.offsets_ppm, dtype=torch.float64)
    elif data.offsets:
        offsets_ppm = read_offsets(data.offsets)
    assert data.x and data.y
    training = read_pairs(data.x, data.y, n_targets)
    with about(data.y):
        given = data.target_names or (card.target_names if card else ())
        names = _target_names(given, training.y.shape[1])
    with about(data.x):
        protocol, plans = _columns(data, offsets_ppm, training.x)
        if card is not None:
            _check_suits(card, protocol, names)

    subjects = _subjects(training, data.subjects, "train", names, protocol, plans)
    if data.test_x and data.test_y:
        test = read_pairs(data.test_x, data.test_y, n_targets)
        found, wanted = ((p.x.shape[1], p.y.shape[1]) for p in (test, training))
        if found != wanted:
            raise InputError(
                f"{data.test_x} and {data.test_y} have {found[0]} and {found[1]} columns, but the "
                f"training data have {wanted[0]} and {wanted[1]}. Give the same columns."
            )
        subjects += _subjects(test, None, "test", names, protocol, plans)
    return subjects


def _subjects(
    whole: VoxelMatrices,
    numbers: str | None,
    role: str,
    names: tuple[str, ...],
    protocol: Protocol,
    plans: tuple[SeriesPlan, ...],
) -> list[Subject]:
    """Split a matrix into subjects. All get its fingerprint, so any other split is recognised."""
    parts = {f"{role}_set": whole}
    if numbers:
        parts = {f"subject_{n}": part for n, part in split_by_subject(whole, numbers).items()}
    if whole.n_without_targets:
        caution(
            f"{whole.n_without_targets} voxels of the {role} set are left out, because their "
            "targets hold NaN or only zeros."
        )
    subjects, fingerprint = [], content_hash([whole.x])
    for name, part in parts.items():
        progress.say(f"  {name}: {len(part.x)} voxels")
        status = torch.zeros(len(part.x), dtype=torch.uint8)
        subject = Subject(
            name=name,
            role=role,
            fingerprints=frozenset([fingerprint]),
            grid=part.grid,
            regions={},
            protocol=protocol,
            inputs=part.x,
            input_status=status,
            references={"fit": ParameterMaps(names, part.y, status)},
            steps=[],
            plans=plans,
        )
        subjects.append(subject)
    return subjects


def _check_suits(card: ModelCard, protocol: Protocol, names: tuple[str, ...]) -> None:
    """Columns without offsets are taken for the model's own."""
    same = protocol == card.protocol or not (protocol.levels and card.protocol.levels)
    if not same or len(protocol.inputs) != len(card.protocol.inputs) or names != card.target_names:
        raise InputError(
            f"the columns are not the model's. Give its {len(card.protocol.inputs)} inputs in the "
            f"order of inputs.csv, and its targets {', '.join(card.target_names)}."
        )


def _demo_layout(data: MatrixData) -> MatrixData:
    """The variables and columns of `linearCEST_demodata.mat` of Glang et al."""
    variables = {"x": "Xtr", "y": "Ytr", "test_x": "Z_uncorr", "test_y": "popt"}
    layout = {"target_names": _DEMO_TARGETS, "b1_ut": _DEMO_SCAN.levels_ut, "b1_maps": B1_MAPS}
    sources = {key: f"{data.file}:{name}" for key, name in variables.items()}
    return data.model_copy(update=sources | layout)


def _target_names(given: tuple[str, ...], count: int) -> tuple[str, ...]:
    if given and len(given) != count:
        raise InputError(
            f"it has {count} columns, for the {len(given)} targets {', '.join(given)}."
        )
    if len({name.lower() for name in given} - set(_RESERVED_NAMES)) < len(given):
        raise InputError(
            f"data.target_names must differ from each other, and from {', '.join(_RESERVED_NAMES)}."
        )
    if twins := {f"{name.lower()}_sd" for name in given} & set(map(str.lower, given)):
        raise InputError(f"{twins.pop()} is the name of another target's uncertainty. Rename it.")
    return given or tuple(f"target_{number}" for number in range(1, count + 1))


def _columns(
    data: MatrixData, offsets_ppm: Tensor | None, x: Tensor
) -> tuple[Protocol, tuple[SeriesPlan, ...]]:
    """The B1 maps come first, then each level's frames as `offsets_ppm` lists them, without M0."""
    if offsets_ppm is None:
        return Protocol(tuple(Input(f"column_{n + 1}") for n in range(x.shape[1]))), ()
    levels = data.b1_ut or (None,)
    plans = tuple(plan_of(offsets_ppm, b1_ut, data.normalisation or "auto") for b1_ut in levels)
    offsets = [frame.offset_ppm for frame in plans[0].frames if not frame.is_m0]
    if len(set(offsets)) < len(offsets):
        raise InputError("data.offsets has repeats. Average their columns, and list each once.")
    frames = [Input(FRAME, offset, b1_ut) for b1_ut in levels for offset in offsets]
    protocol = Protocol((*map(Input, data.b1_maps), *frames))
    if len(protocol.inputs) != x.shape[1]:
        raise InputError(
            f"it has {x.shape[1]} columns, but {len(data.b1_maps)} B1 maps and {len(offsets)} "
            f"offsets at {len(levels)} B1 levels make {len(protocol.inputs)}. M0 frames have no "
            "column. Check data.offsets, data.b1_ut and data.b1_maps."
        )
    usable, listed = torch.zeros(len(x), dtype=torch.uint8), torch.tensor(offsets)
    by_b1 = [Spectra(x[:, list(protocol.levels[b1])], listed, usable, b1) for b1 in levels]
    for level in by_b1:
        check_water_dip(level.z, listed)
        if data.normalisation:
            _check_normalisation(level.z, plans[0], data.normalisation)
    check_b1_order(sorted(by_b1, key=lambda level: level.b1_ut or 0))
    return protocol, plans


def _check_normalisation(z: Tensor, plan: SeriesPlan, method: str) -> None:
    """`predict` will normalise scans this way, so the columns must be what that gives."""
    anchors = [frame.normalises for frame in plan.frames if not frame.is_m0]
    deviation = float((z[:, anchors] - 1).abs().median()) if any(anchors) else 0
    if deviation > _MAX_BASELINE_DEVIATION or z.amax(dim=1).median() > Z_RANGE[1]:
        expected = "1 at ±100 ppm" if method == "baseline" else "Z from 0 to 1"
        raise InputError(f"data.normalisation is {method}, but the columns are not {expected}.")
