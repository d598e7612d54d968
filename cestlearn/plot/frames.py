"""Charts over a scan's frames, in the order of their acquisition."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from cestlearn.plot.figures import add_legend, set_title, stacked_charts

_SHADING = ": shaded frames are placed between their neighbours"


def frame_charts(
    signals: Sequence[tuple[str, NDArray, Sequence[int]]],
    tracks: Sequence[tuple[str, NDArray, NDArray]],
    moved: bool,
    unit: str,
    voxel_size: float,
) -> Figure:
    """Draw each frame's mean signal, and the shifts and turns of each series that was tracked.

    `signals` has each series' name, signal and suspect frames. `tracks` has the `name`, `steps`
    and `measured` of each `Track`.
    """
    figure, ((signal, *motion),) = stacked_charts(960, [120] * (1 + 2 * len(tracks)), gap=28)
    figure.axes[-1].set_xlabel("frame, in the order of acquisition")
    for name, values, suspects in signals:
        signal.plot(np.arange(1, len(values) + 1), values, ".-", lw=1, label=name)
        if suspects:
            marked = values[np.subtract(suspects, 1)]
            signal.plot(suspects, marked, "o", color="red", label="suspect")
    # A track has more frames than its signal if repeats are averaged.
    longest = max(len(by_frame) for _, by_frame, _ in (*signals, *tracks))
    signal.set(xlim=(0, longest + 1), ylim=(0, 1.08))
    signal.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
    set_title(signal, "mean signal")
    add_legend(signal, list({line.get_label(): line for line in signal.lines}.values()))

    verdict = "the subject moved" if moved else "the subject counts as still"
    for (name, steps, measured), shifts, turns in zip(
        tracks, motion[::2], motion[1::2], strict=True
    ):
        whose = f"{name}, " if len(tracks) > 1 else ""
        _draw_motion(shifts, steps[:, :3], measured, voxel_size)
        set_title(shifts, f"{whose}shift ({unit}): {verdict}")
        _draw_motion(turns, np.degrees(steps[:, 3:]), measured, 1)
        set_title(turns, f"{whose}turn (°){'' if measured.all() else _SHADING}")
    if tracks:
        add_legend(motion[0], motion[0].lines)
        for alike in (motion[::2], motion[1::2]):
            limits = [axes.get_ylim() for axes in alike]
            for axes in alike:
                axes.set_ylim(np.min(limits), np.max(limits))
    return figure


def _draw_motion(axes: Axes, steps: NDArray, measured: NDArray, least_range: float) -> None:
    """Draw `steps` (n_frames, 3). The axis spans `least_range`, so that noise looks small."""
    numbers = np.arange(1, len(steps) + 1)
    for index, (name, values) in enumerate(zip("xyz", steps.T, strict=True)):
        axes.plot(numbers, values, f"C{2 + index}.-", lw=1, ms=3, label=name)
    axes.update_datalim([(1, -least_range / 2), (1, least_range / 2)])
    edges = np.diff(~measured, prepend=False, append=False).nonzero()[0] + 0.5
    for first, last in edges.reshape(-1, 2):
        axes.axvspan(first, last, color="#ebebeb", zorder=0)
