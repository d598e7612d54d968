"""Signs that a converged fit does not mean what its maps are called."""

from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.fitting.result import Fit

_CLEAR_MT, _NARROW_MT_PPM = 0.02, 20.0
_WING_PPM = (15, 60)
FAR_PPM = 30
"""An offset this far from water gives the baseline."""


def determines_mt(offsets_ppm: Tensor) -> bool:
    """Whether an offset lies on a wing of MT, and one far enough out to give the baseline."""
    distance = offsets_ppm.abs()
    on_wing = (distance >= _WING_PPM[0]) & (distance <= _WING_PPM[1])
    return bool(on_wing.any() and distance.max() >= FAR_PPM)


def check_plausibility(fit: Fit, low_power: bool = True) -> None:
    """Caution about amplitudes on a bound, a pool too broad for the scan, or mirrored offsets."""
    span_ppm = float(fit.offsets_ppm.max() - fit.offsets_ppm.min())
    parameters = fit.table.parameters
    medians = {pool: fit[name].nanmedian() for pool, name in fit.table.strengths.items()}
    for pool, name in fit.table.strengths.items():
        if not parameters[name].is_free:
            continue
        if medians[pool] == parameters[name].lower or medians[pool] == parameters[name].upper:
            caution(
                f"{name} sits on a bound in most voxels. Check M0, and that the pool table suits "
                "this scan."
            )
        if not ("baseline" in fit.table.free_names and f"{pool}_width" in parameters):
            continue
        width_ppm = max(parameters[f"{pool}_width"].start, float(fit[f"{pool}_width"].nanmedian()))
        if span_ppm < width_ppm / 2:
            caution(
                f"The offsets span {span_ppm:g} ppm, too little to tell the broad {pool} pool from "
                "the baseline. Do not rely on its maps, or hold the baseline constant in a pool "
                "file."
            )
    has_mt = "mt_width" in fit.table.free_names and medians.get("mt", 0) > _CLEAR_MT
    if has_mt and "noe" in medians and fit["mt_width"].nanmedian() < _NARROW_MT_PPM:
        remedy = "Fix MT's width in a pool file"
        # Only with such offsets would auto have fixed the width, so it is not in use.
        if not determines_mt(fit.offsets_ppm):
            remedy = "Use `pools='auto'`, or fix MT's width in a pool file"
        caution(
            f"MT is under {_NARROW_MT_PPM:g} ppm wide in most voxels, so it has probably taken "
            f"over the signal of NOE. {remedy}."
        )
    has_both = low_power and {"amide", "noe"} <= medians.keys()
    if has_both and medians["amide"] > medians["noe"] and _is_darker_at_amide(fit):
        caution(
            "Amide is stronger than NOE, which is unusual in tissue at low power. Check the "
            "sign and direction of the offsets: amide lies at +3.5 ppm."
        )


def _is_darker_at_amide(fit: Fit) -> bool:
    z = fit.table.spectrum(fit.parameters, fit.parameters.new_tensor([3.5, -3.5]))
    return bool((z[..., 1] - z[..., 0]).nanmedian() > 0)
