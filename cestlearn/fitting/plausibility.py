"""Signs that a converged fit does not mean what its maps are called."""

from cestlearn.fitting.result import Fit
from cestlearn.physics.lorentzian import z_spectrum


def fit_cautions(fit: Fit, method: str, low_power: bool = True) -> list[str]:
    cautions = []
    if method in ("kale_groupwise", "ideal"):
        cautions.append(
            f"The method {method} flattens small lesions, and can erase them. "
            "Check such regions with kale or robust."
        )
    span_ppm = float(fit.offsets_ppm.max() - fit.offsets_ppm.min())
    medians = {pool.name: fit[f"{pool.name}_amplitude"].nanmedian() for pool in fit.table.pools}
    for pool in fit.table.pools:
        if not pool.amplitude.is_free:
            continue
        if medians[pool.name] == pool.amplitude.lower or medians[pool.name] == pool.amplitude.upper:
            cautions.append(
                f"{pool.name}_amplitude sits on a bound in most voxels. Check M0, and that the "
                "pool table suits this scan."
            )
        width_ppm = max(pool.width.start, float(fit[f"{pool.name}_width"].nanmedian()))
        if fit.table.baseline.is_free and span_ppm < width_ppm / 2:
            cautions.append(
                f"The offsets span {span_ppm:g} ppm, too little to tell the broad {pool.name} "
                "pool from the baseline. Do not rely on its maps, or fix the baseline."
            )
    has_both = low_power and {"amide", "noe"} <= medians.keys()
    if has_both and medians["amide"] > medians["noe"] and _is_darker_at_amide(fit):
        cautions.append(
            "Amide is stronger than NOE, which is unusual in tissue at low power. Check the "
            "sign and direction of the offsets: amide lies at +3.5 ppm."
        )
    return cautions


def _is_darker_at_amide(fit: Fit) -> bool:
    z = z_spectrum(fit.parameters, fit.parameters.new_tensor([3.5, -3.5]), fit.table)
    return bool((z[..., 1] - z[..., 0]).nanmedian() > 0)
