"""Fit the mean spectra of groups of voxels, without the bias that noise gives a weak pool.

A fit to a noisy voxel finds a peak where there is none: the amplitude cannot be negative, and the
line may move to whatever bump the noise has made. Averaging such fits keeps that bias, while
averaging the spectra first shrinks it with the noise. What is left of it goes when the shape of a
pool that does not stand out is held, and its amplitude may take either sign.

The errors are the spread of fits to noisy copies of each mean spectrum (a parametric bootstrap),
so they hold for any signal model, with its bounds and its stages.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.evaluation.region_noise import balanced_draws
from cestlearn.fitting.contrasts import inverse_difference
from cestlearn.fitting.fit import fit_rows
from cestlearn.physics.signal_model import WATER, Parameter, SignalModel

_DRAWS = 80
_CLEAR = 4.0
"""An amplitude of this many standard errors determines its line's shape."""
_WEAK = 10.0
"""An amplitude of this many times the spectrum's noise is no bump in it, even if it is unsure."""


@dataclass(frozen=True, eq=False)
class MeanSpectrum:
    """The mean of some voxels' spectra."""

    z: NDArray
    noise: NDArray
    """Samples (n, n_offsets) of the noise in `z`."""
    parameters: NDArray
    """The mean of the voxels' parameter arrays, for the T1 and B1 in it."""

    @cached_property
    def noise_sd(self) -> float:
        """The typical standard deviation of `z` at one offset."""
        return float(np.sqrt(np.median(np.square(self.noise).mean(axis=0))))


@dataclass(frozen=True, eq=False)
class MeanFit:
    """The fit of a mean spectrum. The maps of a shape that was held are NaN."""

    parameters: Tensor
    values: dict[str, float]
    errors: dict[str, float]

    def clearness(self, pool: str) -> float:
        """Return a pool's amplitude in standard errors."""
        name = f"{pool}_amplitude"
        return float(np.nan_to_num(self.values[name] / (self.errors[name] + 1e-9)))


def fit_means(
    model: SignalModel,
    means: Sequence[MeanSpectrum],
    offsets_ppm: Tensor,
    n_references: int,
    inverse_pools: Sequence[str] = (),
) -> list[MeanFit]:
    """Fit each mean spectrum, and give the `inverse_pools` their MTRRex too.

    A weak pool gets the shape that it has where it is clearest among the first `n_references`
    spectra, or else the model's start.
    """
    fits = _fit(model, means, offsets_ppm, inverse_pools)
    references = {
        pool: max(fits[:n_references], key=lambda fit: fit.clearness(pool))
        for pool, strength in model.strengths.items()
        if pool != WATER and strength in model.free_names and model.parameters[strength].lower == 0
    }
    holds = {pool: _hold(model, pool, reference) for pool, reference in references.items()}
    # A shape that is known far better from elsewhere is worth keeping for longer.
    needed = {p: np.clip(one.clearness(p) / 3, _CLEAR, 2 * _CLEAR) for p, one in references.items()}
    by_weak_pools: dict[tuple[str, ...], list[int]] = {}
    for index, (mean, fit) in enumerate(zip(means, fits, strict=True)):
        small = (p for p in holds if fit.values[f"{p}_amplitude"] <= _WEAK * mean.noise_sd)
        if weak := tuple(pool for pool in small if fit.clearness(pool) < needed[pool]):
            by_weak_pools.setdefault(weak, []).append(index)
    for weak, indices in by_weak_pools.items():
        changes = {name: held for pool in weak for name, held in holds[pool].items()}
        again = [means[index] for index in indices]
        refits = _fit(model.with_parameters(changes), again, offsets_ppm, inverse_pools)
        unknown = {name: np.nan for name, held in changes.items() if not held.is_free}
        for index, fit in zip(indices, refits, strict=True):
            fits[index] = MeanFit(fit.parameters, fit.values | unknown, fit.errors | unknown)
    return fits


def _hold(model: SignalModel, pool: str, reference: MeanFit) -> dict[str, Parameter]:
    """Return the parameters that fix a pool's shape, and let its strength be negative."""
    strength, is_clear = model.strengths[pool], reference.clearness(pool) >= _CLEAR
    upper = model.parameters[strength].upper
    changes = {strength: Parameter(0, -upper, upper)}
    for name in model.free_names:
        owners = (other for other in model.pool_names if name.startswith(f"{other}_"))
        if name != strength and max(owners, key=len, default=None) == pool:
            value = reference.values[name] if is_clear else model.parameters[name].start
            changes[name] = Parameter.fixed(value)
    return changes


def _fit(
    model: SignalModel, means: Sequence[MeanSpectrum], offsets_ppm: Tensor, inverse: Sequence[str]
) -> list[MeanFit]:
    """Fit each spectrum and its noisy copies, all in one batch."""
    copies = [np.vstack([one.z, one.z + balanced_draws(one.noise, _DRAWS)]) for one in means]
    known = np.repeat([one.parameters for one in means], 1 + _DRAWS, axis=0)
    z = torch.from_numpy(np.vstack(copies)).float()
    found = fit_rows(model, z, offsets_ppm, torch.from_numpy(known).float())
    maps, fitted = dict(zip(model.map_names, found.T, strict=True)), found[:, : len(model.columns)]
    maps |= {f"{pool}_mtr_rex": inverse_difference(fitted, model, pool) for pool in inverse}
    values = torch.column_stack(list(maps.values())).view(len(means), 1 + _DRAWS, -1).numpy()
    plain = fitted[:: 1 + _DRAWS]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A map of only NaN.
        errors = np.nanstd(values[:, 1:], axis=1, dtype=float)
    return [
        MeanFit(parameters, *(dict(zip(maps, row.tolist(), strict=True)) for row in rows))
        for parameters, *rows in zip(plain, values[:, 0], errors, strict=True)
    ]
