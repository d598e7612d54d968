"""Learn a model's `Trust` from training voxels, and set its scale on held-out ones."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.threads import on_single_cores, one_thread
from cestlearn.evaluation.metrics import INTERVAL_LEVEL, INTERVAL_SDS
from cestlearn.models.base import Model
from cestlearn.models.trust import Disease, Domain, Trust
from cestlearn.training.sampling import Pairs

HeldOut = Sequence[tuple[Model, Pairs]]
"""Models that were trained like another, each with all inputs of voxels that it never saw."""
INSIDE_SHARE = 0.99
_MAX_CLUSTERS = 8
_VOXELS_PER_INPUT_AND_CLUSTER = 4
_CLUSTERED_COMPONENTS = 4
_HEALTHY_CLUSTERS, _VOXELS_PER_HEALTHY_CLUSTER = 4, 100
_MAX_DOUBLINGS = 4
"""Of the growth in disease, for the targets whose virtual lesions are not yet covered."""
_VARIANCE_FLOOR = 1e-3
"""Of standardised inputs. It keeps constant and repeated ones from dividing by zero."""


class _Estimates(NamedTuple):
    """The arguments of `Trust.forward`."""

    standardised: Tensor
    values: Tensor
    own_sd: Tensor | None


_WithErrors = tuple[_Estimates, Tensor]
"""The estimates of held-out voxels, and their absolute errors (n_voxels, n_targets)."""


def fit_domain(x: Tensor, splits: Iterable[Pairs]) -> Domain:
    """Describe the standardised training inputs `x` (n_voxels, n_inputs) by clusters.

    Each of `splits` has inputs to learn from, and held-out ones. The limit comes from the held-out
    voxels, because a new subject lies further out than those that made the clusters.
    """
    n_clusters = min(max(len(x) // (_VOXELS_PER_INPUT_AND_CLUSTER * x.shape[1]), 1), _MAX_CLUSTERS)

    def learn(split: Pairs) -> tuple[Domain, Tensor]:
        domain = _clusters(split[0], n_clusters)
        return domain, domain(split[1]).amin(dim=1)

    (domain, *_), distances = zip(*on_single_cores(learn, [(x, x[:0]), *splits]), strict=True)
    domain.limit = torch.cat(distances).quantile(INSIDE_SHARE).clamp_min(1e-3)
    return domain


def _clusters(x: Tensor, n_clusters: int) -> Domain:
    """Cluster by k-means on the leading components, which hold tissue, B0 and B1."""
    x, n_inputs = x.float(), x.shape[1]
    centred = x - x.mean(dim=0)
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(x))
    leading = (axes / (variances.abs() + _VARIANCE_FLOOR).sqrt())[:, -_CLUSTERED_COMPONENTS:]
    points = centred @ leading
    nearest = _halves(points, n_clusters)
    for _ in range(10):
        cluster = nearest.unique(return_inverse=True)[1]
        members = torch.nn.functional.one_hot(cluster).T.float()
        counts = members.sum(dim=1)
        nearest = torch.cdist(points, members @ points / counts[:, None]).argmin(dim=1)

    domain = Domain(len(counts), n_inputs)
    domain.centres = members @ x / counts[:, None]
    parts = [x[cluster == k] - centre for k, centre in enumerate(domain.centres)]
    scatter = torch.stack([part.T @ part for part in parts]).double()
    # A small cluster borrows its shape from all of them.
    covariance = (scatter + n_inputs * scatter.sum(0) / len(x)) / (counts + n_inputs)[:, None, None]
    factor = torch.linalg.cholesky(covariance + _VARIANCE_FLOOR * torch.eye(n_inputs))
    domain.whitening = torch.linalg.inv(factor).mT.float().contiguous()
    return domain


def _halves(points: Tensor, n_clusters: int) -> Tensor:
    """Halve groups along one axis after another: a start that no order of rows changes."""
    cluster = torch.zeros(len(points), dtype=torch.long)
    for new in range(1, n_clusters):
        depth = new.bit_length()
        inside = cluster == new - 2 ** (depth - 1)
        values = points[:, -min(depth, points.shape[1])]
        cluster[inside & (values > values[inside].mean())] = new
    return cluster


@torch.no_grad()
def calibrate(
    model: Model,
    domain: Domain,
    held_out: HeldOut,
    lesions: HeldOut = (),
    amplitudes: Sequence[int] = (),
) -> Trust:
    """Learn standard deviations whose 90% intervals hold 90% of the `held_out` voxels.

    With virtual `lesions`, the intervals widen as the targets `amplitudes` leave their healthy
    range, and enough to hold 90% of those lesions too. The scale is a conformal quantile, so the
    errors need not be Gaussian.
    """
    trust = Trust(domain, len(model.target_mean))
    seen, errors = _estimates(model, held_out)
    if seen.own_sd is None:
        features = Trust.features(domain(seen.standardised))
        trust.weight = _gamma_regression(features.double(), errors.double() + 1e-20).float()
        trust.spread_range = _quantiles(features @ trust.weight, [0.01, 1.0])

    if lesions:
        disease = _disease(seen.values, amplitudes)
        _grow(disease, trust, (seen, errors), _estimates(model, lesions))
        trust.disease = disease
    trust.scale = _needed_scale(errors, trust(*seen)[0])
    return trust


def _quantiles(rows: Tensor, shares: float | Sequence[float]) -> Tensor:
    """Return each column's quantiles. torch sorts several times more slowly."""
    return torch.from_numpy(np.quantile(rows.T.contiguous().numpy(), shares, axis=1)).to(rows)


def _needed_scale(errors: Tensor, sd: Tensor) -> Tensor:
    """Return the factor on `sd` at which the intervals hold their share of `errors`."""
    return _quantiles(errors / sd, INTERVAL_LEVEL) / INTERVAL_SDS


def _grow(disease: Disease, trust: Trust, tissue: _WithErrors, lesions: _WithErrors) -> None:
    """Double the growth of each target whose intervals hold too few of the lesions."""
    known = [(errors, *trust(*seen), seen.values) for seen, errors in (tissue, lesions)]
    for _ in range(_MAX_DOUBLINGS):
        healthy, diseased = (
            _needed_scale(errors, sd * (disease(values) / score.clamp_min(1)[:, None]).clamp_min(1))
            for errors, sd, score, values in known
        )
        if not (diseased > healthy).any():
            break
        disease.growth *= 1 + (diseased > healthy)


def _estimates(model: Model, held_out: HeldOut) -> _WithErrors:
    """Return the held-out estimates, in the units of `model`, and their absolute errors."""
    inputs, predictions, errors, own_sds = [], [], [], []
    for other, (x, y) in held_out:
        values, own_sd = other.estimate(other.standardise(x[:, other.inputs]))
        inputs.append(model.standardise(x[:, model.inputs]))
        predictions.append(other.target_mean + other.target_scale * values)
        errors.append((predictions[-1] - y).abs())
        if own_sd is not None:
            own_sds.append(own_sd)
    values = model.standardise_targets(torch.cat(predictions))
    own_sd = torch.cat(own_sds) if own_sds else None
    return _Estimates(torch.cat(inputs), values, own_sd), torch.cat(errors).float()


@one_thread()
def _disease(values: Tensor, amplitudes: Sequence[int]) -> Disease:
    """Describe the healthy amplitudes, such that 90% of them lie within a distance of 1."""
    points = values[:, list(amplitudes)]
    n_clusters = min(max(len(points) // _VOXELS_PER_HEALTHY_CLUSTER, 1), _HEALTHY_CLUSTERS)
    disease = Disease(healthy := _clusters(points, n_clusters), values.shape[1])
    healthy.limit = healthy(points).amin(dim=1).quantile(INTERVAL_LEVEL).clamp_min(1e-3)
    disease.columns = torch.tensor(amplitudes)
    return disease


def _gamma_regression(features: Tensor, sizes: Tensor) -> Tensor:
    """Find the weights by which exp(features @ weights) is the mean of `sizes` (Fisher scoring)."""
    inverse = torch.linalg.pinv(features, rtol=1e-4)
    weights = inverse @ sizes.mean(dim=0).log().expand_as(sizes)
    for _ in range(20):
        # The cap keeps one wild residual from throwing the steps about.
        weights += 0.5 * inverse @ ((sizes / (features @ weights).exp()).clamp_max(10) - 1)
    return weights
