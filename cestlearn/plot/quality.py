"""Figures of a scan's quality: its mask, field maps and noise, and the course of its frames."""

from dataclasses import replace

import numpy as np

from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.status import Status
from cestlearn.evaluation.quality import DIP_SHIFT, Quality
from cestlearn.plot.drawing import Drawing
from cestlearn.plot.labels import level_name
from cestlearn.plot.panels import Panel, Scale
from cestlearn.plot.slices import Slicer, map_panel, scale_of

_RED = Scale((0, 1), ("#ff3219",), ticks={})


def quality_maps(quality: Quality) -> Drawing:
    """Lay out the mask on the image, then the B0, B1, noise and residual maps that are known."""
    slicer = Slicer(quality.grid)
    panels = {name: map_panel(slicer, name, values) for name, values in quality.maps.items()}
    if DIP_SHIFT in panels:  # On the map's scale, so that equal shifts have equal colours.
        scale = scale_of(B0_SHIFT, quality.maps.get(B0_SHIFT, quality.maps[DIP_SHIFT]))
        titles = {B0_SHIFT: B0_SHIFT, DIP_SHIFT: "B0 from the water dip"}
        panels |= {
            n: replace(panels[n], scale=scale, title=t) for n, t in titles.items() if n in panels
        }
    return Drawing("grid:gallery", [_mask_panel(quality), *panels.values()])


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


def frame_charts(quality: Quality) -> Drawing:
    """Lay out each frame's mean signal, and the motion of each series that was tracked."""
    tracks, placement = quality.tracks, quality.grid.placement
    return Drawing(
        "frames:frame_charts",
        [(level_name(one.b1_ut), one.signal.numpy(), one.suspects) for one in quality.frames],
        [(one.name, one.steps.numpy(), one.measured.numpy()) for one in tracks],
        moved=any(track.has_moved for track in tracks),
        unit="voxels" if placement is None else placement.unit.replace("unknown", "mm"),
        voxel_size=min(quality.grid.voxel_size or [1]),
    )
