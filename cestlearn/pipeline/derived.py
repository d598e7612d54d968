"""What `fit` derives from a fit: standard errors and contrasts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Scan, Spectra
from cestlearn.fitting import contrasts
from cestlearn.fitting.fit import Method
from cestlearn.fitting.result import Fit
from cestlearn.physics.pools import WATER
from cestlearn.pipeline.conventional import ScanFit
from cestlearn.preprocessing.b0 import noise_gain
from cestlearn.settings.scans import CONTRAST_PPM, Contrasts

_CLEAR_OF_WATER_PPM = 0.5
"""Nearer, MTRRex changes tenfold with a fitted centre that is mostly noise."""


@dataclass
class ContrastMaps:
    """A scan's contrasts (n_voxels,) by name, and its difference spectra if they were wanted."""

    maps: dict[str, Tensor] = field(default_factory=dict)
    difference_spectra: Tensor | None = None
    notes: list[str] = field(default_factory=list)
    """For the report, such as why a default contrast is missing."""


def standard_error_maps(result: ScanFit) -> dict[str, Tensor]:
    """Return each `<parameter>_se` map, allowing for B0 correction, PCA and resampling."""
    spectra, shift = result.corrected.unsmoothed, result.corrected.b0_shift_ppm
    gain = 1.0 if shift is None else noise_gain(spectra.offsets_ppm, shift)
    fit = replace(result.fit, noise_gain=gain)
    if result.corrected.is_smoothed:
        fit = fit.against(spectra.z, spectra.offsets_ppm, gain)
    return {f"{name}_se": values.cpu() for name, values in fit.standard_errors.items()}


def r_squared_against(fit: Fit, spectra: Spectra) -> Tensor:
    """Return the R² (n_voxels,) of a fit for spectra that it did not see, as before PCA."""
    return fit.against(spectra.z, spectra.offsets_ppm).r_squared.cpu()


def difference_of(result: ScanFit, scan: Scan, method: Method) -> contrasts.LorentzianDifference:
    """Return a scan's Lorentzian difference, which is voxel-wise unless the method has its own."""
    fit, z = result.fit, result.corrected.spectra.z
    return contrasts.lorentzian_difference(
        z.to(fit.spectra),
        fit.offsets_ppm,
        method.for_reference,
        scan.grid.mask,
        fit.table.spoilt_ppm,
    )


def difference_maps(
    difference: contrasts.LorentzianDifference, offsets_ppm: Sequence[float]
) -> dict[str, Tensor]:
    """Return the map `ld_<offset>ppm` (n_voxels,) for each offset."""
    return {f"ld_{offset:g}ppm": difference.at(offset).cpu() for offset in offsets_ppm}


def contrast_maps(
    result: ScanFit,
    scan: Scan,
    method: Method,
    wanted: Contrasts,
    t1_s: Tensor | float | None = None,
) -> ContrastMaps:
    """Compute every contrast that the offsets allow. One that the user has chosen must exist."""
    fit = result.fit
    found = spectral_contrasts(
        fit.spectra, fit.offsets_ppm, lambda: difference_of(result, scan, method), wanted
    )
    solutes = []
    for pool in fit.table.pool_names:
        center = fit.table.parameters.get(f"{pool}_center")
        if pool == WATER or center is None:
            continue
        if center.lower >= _CLEAR_OF_WATER_PPM or center.upper <= -_CLEAR_OF_WATER_PPM:
            solutes.append(pool)
        else:
            found.notes.append(f"No MTRRex of {pool}, whose centre may lie on the water line")
    inverse = {pool: contrasts.mtr_rex(fit, pool).cpu() for pool in solutes}
    found.maps |= {f"{pool}_mtr_rex": values for pool, values in inverse.items()}
    if isinstance(t1_s, Tensor):
        found.notes.append(f"AREX with a T1 map whose median is {t1_s[t1_s > 0].median():.2f} s")
    elif t1_s is not None:
        found.notes.append(f"AREX with a T1 of {t1_s:g} s in every voxel")
    for pool in () if t1_s is None else solutes:
        found.maps[f"{pool}_arex"] = contrasts.arex(inverse[pool], torch.as_tensor(t1_s))
    return found


def spectral_contrasts(
    z: Tensor,
    offsets_ppm: Tensor,
    subtract: Callable[[], contrasts.LorentzianDifference],
    wanted: Contrasts,
) -> ContrastMaps:
    """Compute the contrasts that need no pools: MTRasym of `z`, and what `subtract` returns."""
    found, difference = ContrastMaps(), None
    try:
        difference = subtract()
    except InputError as error:
        if wanted.ld_spectra:
            raise
        found.notes.append(f"No Lorentzian difference: {error}")
    for offset in wanted.contrast_ppm or CONTRAST_PPM:
        maps, reasons = _maps_at(offset, z, offsets_ppm, difference)
        if wanted.contrast_ppm and not maps:
            raise InputError(f"`contrast_ppm={offset:g}`: {reasons[0]}")
        found.maps |= maps
        found.notes += [f"A contrast is left out, as {reason}" for reason in reasons]
    found.maps = dict(sorted(found.maps.items(), key=lambda item: not item[0].startswith("ld")))
    if wanted.ld_spectra and difference is not None:
        found.difference_spectra = difference.spectra.cpu()
    found.notes = list(dict.fromkeys(found.notes))
    return found


def _maps_at(
    offset_ppm: float,
    z: Tensor,
    offsets_ppm: Tensor,
    difference: contrasts.LorentzianDifference | None,
) -> tuple[dict[str, Tensor], list[str]]:
    maps: dict[str, Tensor] = {}
    try:
        if difference is not None:
            maps |= difference_maps(difference, [offset_ppm])
        asymmetry = contrasts.mtr_asymmetry(z, offsets_ppm, abs(offset_ppm))
        maps[f"mtr_asym_{abs(offset_ppm):g}ppm"] = asymmetry.cpu()
    except InputError as error:
        return maps, [str(error)]
    return maps, []
