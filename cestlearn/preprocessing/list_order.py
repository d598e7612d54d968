"""Offset lists that do not belong to their frames: out of step, backwards or of the wrong sign.

B0 correction absorbs most of such a mistake, so the maps look plausible. The mean spectrum shows
it.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.preprocessing.bad_frames import tissue_signs
from cestlearn.preprocessing.mean_signal import Values, dip_of, downfield_excess, jitter_of, z_at
from cestlearn.preprocessing.smooth_spectrum import nearest_sum, smooth_shapes

_MIN_OFFSETS = 12
_MISFIT_RATIO = 3.0
_MIN_MISFIT = {True: 0.0025, False: 0.006}
"""In tissue and elsewhere. A liquid's flat spectrum leaves a drift as its misfit."""
_MAX_JITTER = 0.06
_ANYWAY = "If the list is right, use `order_check=False`."
_NOE_PPM = (3.0, 3.5, 4.0, 4.7)
_MIN_NOE, _MIN_MT = 0.015, 0.035


def check_in_step(
    offsets_ppm: Values, signal: Values, is_m0: NDArray[np.bool_], odd: Sequence[int] | None = None
) -> None:
    """Refuse a list if the frames' mean `signal` is a far better Z-spectrum in another order.

    With the indices of frames that look `odd`, that order must explain more than their removal.
    """
    distinct = np.unique(offsets_ppm)
    if len(distinct) < _MIN_OFFSETS or np.abs(distinct).min() > 0.5:
        return
    z = signal / signal.max()
    step = np.median(np.diff(np.sort(distinct[np.argsort(np.abs(distinct))[:5]])))
    # In another order a sound scan seldom has its dip nearer to 0 ppm, which spares it the fits.
    nearer = abs(dip_of(offsets_ppm, z)) - step / 4 if odd is None else np.inf
    rivals = [
        (order, fault)
        for order, fault in _other_orders(offsets_ppm, is_m0)
        if abs(dip_of(order, z)) < nearer and not np.allclose(order[~is_m0], -offsets_ppm[~is_m0])
    ]
    tissue = tissue_signs(offsets_ppm, z, dip_of(offsets_ppm, z))[1]
    if rivals and (given := _misfit(offsets_ppm, z, tissue)) > _MIN_MISFIT[tissue]:
        misfits = np.array([_misfit(order, z, tissue) for order, _ in rivals])
        # Of orders that fit alike, the first is the likelier mistake.
        best = int(np.argmax(misfits < 2 * misfits.min()))
        without_odd = (
            _misfit(np.delete(offsets_ppm, odd), np.delete(z, odd), tissue) if odd else given
        )
        if given > _MISFIT_RATIO * misfits[best] and without_odd > 2 * misfits[best]:
            raise InputError(
                f"the offset list {rivals[best][1]}. Check that it has the order of the frames, "
                f"with M0 in its place. {_ANYWAY}"
            )
    flanks = np.abs(offsets_ppm) > 1.5
    if (
        len(distinct) >= 2 * _MIN_OFFSETS
        and jitter_of(offsets_ppm[flanks], z[flanks]) > _MAX_JITTER
    ):
        raise InputError(
            "the signal jumps from each offset to the next, so the frames do not form a "
            "Z-spectrum in the order of this list. Check that it has the order of the frames. "
            f"{_ANYWAY}"
        )


def _other_orders(offsets_ppm: Values, is_m0: NDArray[np.bool_]) -> Iterator[tuple[Values, str]]:
    """Yield the lists that may have been meant, each with what would be wrong with this one."""
    for movable in (np.ones_like(is_m0), ~is_m0) if is_m0.any() else (~is_m0,):
        entries = offsets_ppm[movable]
        changes = {}
        for step in (1, -1, 2, -2):
            frames = "one frame" if abs(step) == 1 else "two frames"
            changes[
                f"is out of step with the frames, as the spectra are far smoother when each offset "
                f"comes {frames} {'later' if step > 0 else 'earlier'}"
            ] = np.roll(entries, step)
        changes["runs backwards, as the spectra are far smoother in reverse"] = entries[::-1]
        for fault, changed in changes.items():
            order = offsets_ppm.copy()
            order[movable] = changed
            yield order, fault


def _misfit(offsets_ppm: Values, z: Values, tissue: bool) -> float:
    """Return the RMS residual from the nearest smooth spectrum."""
    shapes = smooth_shapes(offsets_ppm, dip_of(offsets_ppm, z), tissue)
    return float(np.std(z - nearest_sum(shapes, z, top=1.5)))


def check_sign(offsets_ppm: Values, z: Values) -> None:
    """Refuse a mean spectrum of tissue that has NOE and MT on the side of the positive offsets."""
    if len(np.unique(offsets_ppm)) < _MIN_OFFSETS or np.abs(offsets_ppm).min() > 0.5:
        return
    dip = dip_of(offsets_ppm, z)
    noe, (inner, shoulder, near_mt, mt, far) = (
        downfield_excess(offsets_ppm, z, dip, np.array(ppm))
        for ppm in (_NOE_PPM, (2, 5.7, 9.5, 19, 45))
    )
    z_near, z_flank, z_out = z_at(offsets_ppm, z, dip - np.array([1.5, 4.7, 9.5]))
    peak, noise = noe.max(), 3 * jitter_of(offsets_ppm, z)
    # At low power, the line of a solute or an agent is narrow or lies nearer to water. NOE is a
    # broad hump, and MT continues it outwards. Comparisons with NaN are false.
    is_noe = (
        z_near > 0.6 * z_flank
        and z_flank < 1 - _MIN_MT
        and noe.min() > max(_MIN_NOE, noise, 0.55 * peak)
        and inner < (peak - _MIN_NOE if shoulder > 0.95 * peak else 0.85 * peak)
        and noe[0] > 0.69 * noe[-1]  # A drift rises in proportion to the offset.
        and not (
            shoulder < 0.35 * peak
            or near_mt < 0.1 * peak
            or near_mt > 0.9 * peak
            or shoulder > 1.1 * peak
        )
    )
    # At high power only MT tells. Unlike a drift, its asymmetry fades far from water.
    is_mt = z_out < 0.8 and near_mt > 0.03 and near_mt > mt > max(0.5 * near_mt, 1.5 * far)
    if is_noe or (is_mt and far > -0.01):
        raise InputError(
            "the offset list looks mirrored: the signals of NOE and MT appear at positive "
            "offsets, but in tissue they lie at negative ones. Negate the list if the scanner "
            f"counts the other way, or reverse it, so that amide is at +3.5 ppm. {_ANYWAY}"
        )
