"""Contrasts beside the fitted amplitudes: Lorentzian difference, MTRasym, MTRRex and AREX."""

from dataclasses import dataclass, replace
from numbers import Real

import torch
from torch import Tensor

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.splines import interpolate
from cestlearn.fitting.fit import Method, fit_by_method
from cestlearn.fitting.input_checks import included
from cestlearn.fitting.result import Fit
from cestlearn.physics.pools import WATER, Parameter, Pool, PoolTable
from cestlearn.physics.signal_model import SignalModel
from cestlearn.settings.fit_methods import FIT_METHODS

_SLACK_PPM = 0.02
"""Lists that were converted from Hz miss their round numbers by about this much."""
_WATER_PPM, _NEAR_PPM, _FAR_PPM = 2 + _SLACK_PPM, 6.25 - _SLACK_PPM, 10 + _SLACK_PPM
WATER_REFERENCE = PoolTable(
    Parameter(0.9, 0.1, 1.5),
    (Pool(WATER, Parameter(0.8, 0.02, 1.5), Parameter(1.4, 0.05, 20), Parameter(0, -1, 1)),),
    ((-1e9, -_FAR_PPM), (-_NEAR_PPM, -_WATER_PPM), (_WATER_PPM, _NEAR_PPM), (_FAR_PPM, 1e9)),
)
_MAX_DISTANCE_TO_SAMPLE_PPM = 0.5
MIN_Z_FOR_INVERSE = 0.05
"""On the water line, 1 / Z is only noise."""


@dataclass(frozen=True, eq=False)
class LorentzianDifference:
    """What a fit of water alone leaves unexplained: the CEST and NOE peaks, in units of Z."""

    reference: Fit
    """Water and a baseline, fitted within ±2 ppm and from 6.25 to 10 ppm on either side."""
    spectra: Tensor
    """The reference minus the data, (..., n_offsets)."""

    def at(self, offset_ppm: float) -> Tensor:
        """Return the difference at one offset, with the spectra's leading shape."""
        return read_at(self.spectra, self.reference.offsets_ppm, offset_ppm)


def lorentzian_difference(
    z: Tensor,
    offsets_ppm: Tensor,
    method: Method,
    mask: Tensor | None = None,
    exclude_ppm: tuple[tuple[float, float], ...] = (),
) -> LorentzianDifference:
    """Fit water alone to spectra `z` (..., n_offsets), and subtract them from that reference.

    The reference also leaves out `exclude_ppm`. A group-wise method subtracts its clusters' means.
    """
    if not method.entry.fits_difference:
        choices = ", ".join(name for name, entry in FIT_METHODS.items() if entry.fits_difference)
        raise InputError(f"the Lorentzian difference takes the methods {choices}.")
    table = replace(WATER_REFERENCE, exclude_ppm=WATER_REFERENCE.exclude_ppm + exclude_ppm)
    _check_reference_offsets(offsets_ppm[included(offsets_ppm, table)])
    method = replace(method, for_difference=True)
    fit = fit_by_method(z, offsets_ppm, table, method, mask=mask)
    return LorentzianDifference(fit, fit.fitted.sub_(fit.spectra))


def _check_reference_offsets(offsets_ppm: Tensor) -> None:
    sides = offsets_ppm[(offsets_ppm.abs() > _NEAR_PPM) & (offsets_ppm.abs() < _FAR_PPM)].sign()
    if len(sides.unique()) < 2 or len(offsets_ppm[offsets_ppm.abs() < _WATER_PPM].unique()) < 3:
        raise InputError(
            "the Lorentzian difference needs three offsets within ±2 ppm, and one from 6.25 to 10 "
            "ppm on each side of water."
        )


def mtr_asymmetry(z: Tensor, offsets_ppm: Tensor, offset_ppm: float) -> Tensor:
    """Return Z(-offset_ppm) - Z(offset_ppm) of spectra (..., n_offsets)."""
    return -read_at(z, offsets_ppm, offset_ppm) + read_at(z, offsets_ppm, -offset_ppm)


def read_at(spectra: Tensor, offsets_ppm: Tensor, offset_ppm: float) -> Tensor:
    """Read a spline through each spectrum at one offset, which must lie near a sample."""
    if not isinstance(offset_ppm, Real):
        raise InputError(f"the offset is {offset_ppm!r}. Give one number in ppm.")
    gaps = offsets_ppm - offset_ppm
    inside = len(gaps.unique()) > 1 and gaps.min() <= _SLACK_PPM and gaps.max() >= -_SLACK_PPM
    if not (inside and gaps.abs().min() <= _MAX_DISTANCE_TO_SAMPLE_PPM + _SLACK_PPM):
        raise InputError(
            f"the spectrum at {offset_ppm:g} ppm is unknown: that needs offsets on both sides of "
            f"it, and one within {_MAX_DISTANCE_TO_SAMPLE_PPM:g} ppm."
        )
    wanted = torch.tensor([offset_ppm], dtype=torch.float64)
    return interpolate(spectra, offsets_ppm, wanted)[..., 0]


def mtr_rex(fit: Fit, pool: str) -> Tensor:
    """Return MTRRex, 1 / Zlab - 1 / Zref, at the pool's fitted centre. Zref lacks the pool."""
    names = fit.table.pool_names
    if pool not in names or pool == WATER:
        others = [name for name in names if name != WATER]
        raise InputError(f"the fit has no MTRRex for '{pool}'. {suggest(pool, others)}")
    return inverse_difference(fit.parameters, fit.table, pool)


def inverse_difference(parameters: Tensor, model: SignalModel, pool: str) -> Tensor:
    """Return a pool's MTRRex (...,) from a model's parameters (..., n_parameters)."""
    labelled, reference = model.at_peak(parameters, pool)
    contrast = 1 / labelled - 1 / reference
    return contrast.masked_fill(labelled < MIN_Z_FOR_INVERSE, torch.nan)


def arex(mtr_rex_map: Tensor, t1_s: Tensor) -> Tensor:
    """Return AREX, MTRRex over T1, in 1/s. It is NaN where T1 is not positive and finite."""
    t1_s = t1_s.to(mtr_rex_map)
    return (mtr_rex_map / t1_s).masked_fill(~((t1_s > 0) & t1_s.isfinite()), torch.nan)
