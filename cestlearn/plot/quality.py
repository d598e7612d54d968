"""Figures of a scan's quality: its mask, field maps and noise, and the course of its frames."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from cestlearn.core.scan import B0_SHIFT, Track
from cestlearn.core.status import Status
from cestlearn.evaluation.quality import DIP_SHIFT, Quality
from cestlearn.plot.figures import add_legend, set_title, stacked_charts
from cestlearn.plot.grid import Panel, Scale, gallery
from cestlearn.plot.labels import level_name
from cestlearn.plot.slices import Slicer, map_panel, scale_of

_RED = Scale((0, 1), ListedColormap(["#ff3219"]), ticks={})
_SHADING = ": shaded frames are placed between their neighbours"


def quality_maps(quality: Quality) -> Figure:
    """Draw the mask on the image, then the B0, B1, noise and residual maps that are known."""
    slicer = Slicer(quality.grid)
    panels = {name: map_panel(slicer, name, values) for name, values in quality.maps.items()}
    if DIP_SHIFT in panels:  # On the map's scale, so that equal shifts have equal colours.
        scale = scale_of(B0_SHIFT, quality.maps.get(B0_SHIFT, quality.maps[DIP_SHIFT]))
        titles = {B0_SHIFT: B0_SHIFT, DIP_SHIFT: "B0 from the water dip"}
        panels |= {
            n: replace(panels[n], scale=scale, title=t) for n, t in titles.items() if n in panels
        }
    return gallery([_mask_panel(quality), *panels.values()])


def _mask_panel(quality: Quality) -> Panel:
    """Outline the mask on the whole slice, so that a mask that misses the object shows."""
    slicer, failed = Slicer(quality.grid, whole=True), quality.status != Status.OK
    signal = np.nan_to_num(slicer.cut(quality.backdrop.numpy()), posinf=0, neginf=0)
    marks = slicer.plane(failed.float())
    inside = np.isfinite(marks)
    white = max(1.1 * float(np.percentile(signal[inside], 99)), 1e-30)
    title = "mask; red has no values" if failed.any() else "mask"
    red = np.where(marks > 0, 1, np.nan)
    anatomy = signal.clip(0, white) / white
    return Panel(red, _RED, title, slicer.pixel_aspect, anatomy, inside, sides=slicer.sides)


def frame_charts(quality: Quality) -> Figure:
    """Draw each frame's mean signal, and the shifts and turns of each series that was tracked."""
    tracks, placement = quality.tracks, quality.grid.placement
    figure, ((signal, *motion),) = stacked_charts(960, [120] * (1 + 2 * len(tracks)), gap=28)
    figure.axes[-1].set_xlabel("frame, in the order of acquisition")
    for series in quality.frames:
        values, suspects = series.signal.numpy(), np.array(series.suspects, dtype=int)
        numbers = np.arange(1, len(values) + 1)
        signal.plot(numbers, values, ".-", lw=1, label=level_name(series.b1_ut))
        if len(suspects):
            signal.plot(suspects, values[suspects - 1], "o", color="red", label="suspect")
    # A track has more frames than its signal if repeats are averaged.
    lengths = [len(s.signal) for s in quality.frames] + [len(t.steps) for t in tracks]
    signal.set(xlim=(0, max(lengths) + 1), ylim=(0, 1.08))
    signal.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
    set_title(signal, "mean signal")
    add_legend(signal, list({line.get_label(): line for line in signal.lines}.values()))

    unit = "voxels" if placement is None else placement.unit.replace("unknown", "mm")
    moved = any(track.has_moved for track in tracks)
    verdict = "the subject moved" if moved else "the subject counts as still"
    for track, shifts, turns in zip(tracks, motion[::2], motion[1::2], strict=True):
        name = f"{track.name}, " if len(tracks) > 1 else ""
        _draw_motion(shifts, track, track.steps[:, :3], min(quality.grid.voxel_size or [1]))
        set_title(shifts, f"{name}shift ({unit}): {verdict}")
        _draw_motion(turns, track, track.steps[:, 3:].rad2deg(), 1)
        set_title(turns, f"{name}turn (°){'' if track.measured.all() else _SHADING}")
    if tracks:
        add_legend(motion[0], motion[0].lines)
        for alike in (motion[::2], motion[1::2]):
            limits = [axes.get_ylim() for axes in alike]
            for axes in alike:
                axes.set_ylim(np.min(limits), np.max(limits))
    return figure


def _draw_motion(axes: Axes, track: Track, steps: Tensor, least_range: float) -> None:
    """Draw `steps` (n_frames, 3). The axis spans `least_range`, so that noise looks small."""
    numbers = np.arange(1, len(steps) + 1)
    for index, (name, values) in enumerate(zip("xyz", steps.numpy().T, strict=True)):
        axes.plot(numbers, values, f"C{2 + index}.-", lw=1, ms=3, label=name)
    axes.update_datalim([(1, -least_range / 2), (1, least_range / 2)])
    edges = np.diff(~track.measured.numpy(), prepend=False, append=False).nonzero()[0] + 0.5
    for first, last in edges.reshape(-1, 2):
        axes.axvspan(first, last, color="#ebebeb", zorder=0)
