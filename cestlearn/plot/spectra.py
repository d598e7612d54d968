"""The offset axis of spectra, and the mean spectra of a scan."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.evaluation.regions import KNEE_PPM
from cestlearn.plot.figures import add_legend, stacked_charts
from cestlearn.plot.labels import level_name

if TYPE_CHECKING:
    from cestlearn.core.scan import Spectra

_MAX_LINEAR_PPM = 15.0


def offset_axis(axes: Axes, offsets_ppm: Sequence[float], zoomed: bool = False) -> str:
    """Run x from positive to negative offsets, as in NMR, and return a label for it.

    If the offsets reach far from water, the axis is compressed there, and the label says so. A
    `zoomed` axis is linear whatever its range, and ends at the outermost of `offsets_ppm`.
    """
    low, high, label = min(offsets_ppm), max(offsets_ppm), "offset (ppm)"
    if zoomed:
        axes.xaxis.set_major_locator(
            MaxNLocator(int(max(axes.bbox.width / 40, 4)), steps=[1, 2, 5, 10])
        )
        axes.set_xlim(high + 0.02 * (high - low), low - 0.02 * (high - low))
        return label
    if max(-low, high) > _MAX_LINEAR_PPM:
        axes.set_xscale("asinh", linear_width=KNEE_PPM)
        axes.xaxis.set_major_locator(FixedLocator([-100, -30, -10, -3, 0, 3, 10, 30, 100]))
        axes.xaxis.set_major_formatter(lambda tick, _: f"{tick:g}".replace("-", "−"))
        axes.xaxis.set_minor_locator(NullLocator())
        label = "offset (ppm), not linear: compressed far from 0"
    axes.set_xlim(high + 0.1 * abs(high) + 0.2, low - 0.1 * abs(low) - 0.2)
    return label


def in_view(offsets_ppm: NDArray, ppm: tuple[float, float] | None) -> NDArray[np.bool_]:
    """Return which offsets lie in the range `ppm`, so that only they decide the vertical axis."""
    low, high = ppm or (-np.inf, np.inf)
    slack = 0.01 * (high - low)  # Lists that were converted from Hz miss their round numbers.
    shown = (offsets_ppm >= low - slack) & (offsets_ppm <= high + slack)
    if ppm and shown.sum() < 2:
        raise InputError(
            f"fewer than two offsets lie from {low:g} to {high:g} ppm. Choose a wider `ppm` within "
            f"{offsets_ppm.min():.3g} to {offsets_ppm.max():.3g}."
        )
    return shown


def mean_spectra(means: Sequence["Spectra"]) -> Figure:
    """Draw the mean spectrum of each B1 level, which is the one row of its `z`."""
    figure, ((axes,),) = stacked_charts(600, [260])
    for mean in means:
        axes.plot(mean.offsets_ppm, mean.z[0], ".-", label=level_name(mean.b1_ut))
    label = offset_axis(axes, [offset for mean in means for offset in mean.offsets_ppm.tolist()])
    axes.set(xlabel=label, ylabel="mean Z", ylim=(0, 1.1))
    if len(means) > 1:
        add_legend(axes, axes.lines)
    return figure
