"""What `fit` derives from a Lorentzian fit: standard errors and contrasts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Scan, Spectra
from cestlearn.core.splines import interpolate
from cestlearn.fitting import contrasts
from cestlearn.fitting.fit import KALE_METHODS, Method
from cestlearn.fitting.input_checks import included
from cestlearn.fitting.result import Fit, r_squared
from cestlearn.fitting.uncertainty import standard_errors
from cestlearn.physics.lorentzian import sum_of_squares
from cestlearn.physics.pools import WATER
from cestlearn.pipeline.conventional import Evaluated
from cestlearn.preprocessing.b0 import noise_gain
from cestlearn.settings.scans import Contrasts

DEFAULT_OFFSETS_PPM = (3.5, -3.5)
_CLEAR_OF_WATER_PPM = 0.5
"""Nearer, MTRRex changes tenfold with a fitted centre that is mostly noise."""


@dataclass
class ContrastMaps:
    maps: dict[str, Tensor] = field(default_factory=dict)
    difference_spectra: Tensor | None = None
    notes: list[str] = field(default_factory=list)
    """For the report, such as why a default contrast is missing."""


def standard_error_maps(result: Evaluated) -> dict[str, Tensor]:
    """From the residual before PCA and resampling, which would make it look too small."""
    fit, spectra, shift = result.fit, result.corrected.unsmoothed, result.corrected.b0_shift_ppm
    z, offsets = _fitted_part(fit, spectra)
    cost = sum_of_squares(fit.parameters, z, offsets, fit.table)
    gain = 1.0 if shift is None else noise_gain(spectra.offsets_ppm, shift)
    weights, regular = None, result.corrected.spectra.offsets_ppm
    if not torch.equal(regular, spectra.offsets_ppm):
        regular = regular[included(regular, fit.table)]
        spread = interpolate(torch.eye(len(offsets)), offsets, regular)
        weights = spread @ spread.T * len(offsets) / len(regular)
    errors = standard_errors(fit.parameters, cost, offsets, fit.table, gain, weights)
    return {f"{name}_se": values.cpu() for name, values in errors.items()}


def r_squared_against(fit: Fit, spectra: Spectra) -> Tensor:
    """R² for other spectra than the fit saw, such as those before PCA."""
    z, offsets = _fitted_part(fit, spectra)
    return r_squared(z, sum_of_squares(fit.parameters, z, offsets, fit.table)).cpu()


def _fitted_part(fit: Fit, spectra: Spectra) -> tuple[Tensor, Tensor]:
    used = included(spectra.offsets_ppm, fit.table)
    return spectra.z[:, used].to(fit.parameters), spectra.offsets_ppm[used].to(fit.parameters)


def difference_of(result: Evaluated, scan: Scan, method: Method) -> contrasts.LorentzianDifference:
    """KALE has forms of its own. The other methods give the plain one."""
    fit, z = result.fit, result.corrected.spectra.z
    if method.name not in KALE_METHODS:
        method = replace(method, name="voxelwise")
    return contrasts.lorentzian_difference(
        z.to(fit.spectra), fit.offsets_ppm, method, scan.grid.mask, fit.table.exclude_ppm
    )


def difference_maps(
    difference: contrasts.LorentzianDifference, offsets_ppm: Sequence[float]
) -> dict[str, Tensor]:
    return {f"ld_{offset:g}ppm": difference.at(offset).cpu() for offset in offsets_ppm}


def contrast_maps(result: Evaluated, scan: Scan, method: Method, wanted: Contrasts) -> ContrastMaps:
    """Every contrast that the scan's offsets allow. An offset that the user chose must give one."""
    found = ContrastMaps()
    fit, difference = result.fit, None
    try:
        difference = difference_of(result, scan, method)
    except InputError as error:
        if wanted.ld_spectra:
            raise
        found.notes.append(f"No Lorentzian difference: {error}")
    for offset in wanted.contrast_ppm or DEFAULT_OFFSETS_PPM:
        maps, reasons = _maps_at(offset, fit, difference)
        if wanted.contrast_ppm and not maps:
            raise InputError(f"--contrast-ppm {offset:g}: {reasons[0]}")
        found.maps |= maps
        found.notes += [f"A contrast is left out, as {reason}" for reason in reasons]
    found.maps = dict(sorted(found.maps.items(), key=lambda item: not item[0].startswith("ld")))

    solutes = []
    for pool in fit.table.pools:
        if pool.center.lower >= _CLEAR_OF_WATER_PPM or pool.center.upper <= -_CLEAR_OF_WATER_PPM:
            solutes += [pool.name] * (pool.name != WATER)
        elif pool.name != WATER:
            found.notes.append(f"No MTRRex of {pool.name}, whose centre may lie on the water line")
    inverse = {pool: contrasts.mtr_rex(fit, pool).cpu() for pool in solutes}
    found.maps |= {f"{pool}_mtr_rex": values for pool, values in inverse.items()}
    if scan.t1_map_s is not None:
        t1_s = scan.t1_map_s
        found.notes.append(f"AREX with a T1 map whose median is {t1_s[t1_s > 0].median():.2f} s")
        found.maps |= {f"{pool}_arex": contrasts.arex(inverse[pool], t1_s) for pool in solutes}
    if wanted.ld_spectra and difference is not None:
        found.difference_spectra = difference.spectra.cpu()
    found.notes = list(dict.fromkeys(found.notes))
    return found


def _maps_at(
    offset_ppm: float, fit: Fit, difference: contrasts.LorentzianDifference | None
) -> tuple[dict[str, Tensor], list[str]]:
    maps: dict[str, Tensor] = {}
    try:
        if difference is not None:
            maps |= difference_maps(difference, [offset_ppm])
        asymmetry = contrasts.mtr_asymmetry(fit.spectra, fit.offsets_ppm, abs(offset_ppm))
        maps[f"mtr_asym_{abs(offset_ppm):g}ppm"] = asymmetry.cpu()
    except InputError as error:
        return maps, [str(error)]
    return maps, []
