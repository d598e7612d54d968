"""What one page shows, and what a click on its picture does."""

import math
from enum import StrEnum
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cestlearn.core.errors import InputError, listed
from cestlearn.plot.panels import Colours
from cestlearn.plot.slices import style_of
from cestlearn.report.viewer import shapes
from cestlearn.report.viewer.contents import M0, Subject, TimePoint, plain_name
from cestlearn.report.viewer.drawing import MIRROR_SUFFIX
from cestlearn.report.viewer.planes import Point, Voxel
from cestlearn.report.viewer.readings import Voxels
from cestlearn.report.viewer.workspace import GIVEN_UNDERLAY, Workspace

NO_UNDERLAY = "none"
Limits = tuple[float, float]


class Tool(StrEnum):
    """What the mouse does in the picture."""

    VOXEL = "Voxel"
    POLYGON = "Polygon"
    CIRCLE = "Circle"
    MIDLINE = "Midline"


class Session:
    """One page's place among the subjects. Methods that return text give a note for the user."""

    subject: Subject

    def __init__(self, workspace: Workspace):
        self.workspace = workspace
        self.subjects = {subject.title: subject for subject in workspace.subjects_for_page()}
        self.name, self.underlay, self.time, self.index, self.frame = "", "", 0, 0, 0
        self.voxel: Voxel | None = None
        """The voxel whose spectrum is shown. Without one, it is the active region's."""
        self.region: int | None = None
        """The active region. Without one, the next shape starts a new region."""
        self.tool, self.erases, self.at_every_time = Tool.VOXEL, False, True
        self.points: list[Point] = []
        """The clicks of the shape that is being drawn."""
        self.own_limits: dict[str, Limits] = {}
        self._styles: dict[tuple[str, int], tuple[Limits, Colours]] = {}
        self.show_subject(next(iter(self.subjects)))

    @property
    def point(self) -> TimePoint:
        """The time point that is shown."""
        return self.subject.time_points[self.time]

    @property
    def times(self) -> list[int]:
        """The time points that changes to the regions apply to."""
        return list(range(len(self.subject.time_points))) if self.at_every_time else [self.time]

    @property
    def underlays(self) -> list[str]:
        """The images that can lie under the map. The first is the default."""
        names = self.subject.names
        anatomical = [name for name in names if name == M0 or name.startswith("cest")]
        anatomical.sort(key=lambda name: name != M0)
        given = [] if self.workspace.underlay is None else [GIVEN_UNDERLAY]
        return [*given, *anatomical, NO_UNDERLAY]

    @property
    def active(self) -> int:
        """The number of the region that the buttons act on."""
        if self.region is None:
            raise InputError("no region is chosen. Draw one, or choose one under Region.")
        return self.region

    @property
    def shows_midline(self) -> bool:
        """Whether the midline is in use: it is being drawn, or a region has a mirror image."""
        mirrored = any(name.endswith(MIRROR_SUFFIX) for name in self.drawing.names.values())
        return mirrored or self.tool == Tool.MIDLINE

    @property
    def chosen_voxels(self) -> list[Voxels]:
        """The clicked voxel, or else the active region's, at each time point. It may be empty."""
        times = range(len(self.subject.time_points))
        if self.voxel:
            return [tuple(np.array([index]) for index in self.voxel) for _ in times]
        return [self.drawing.voxels(self.region, time) for time in times] if self.region else []

    def show_subject(self, title: str) -> None:
        """Go to a subject. The map stays if it has one of that name, and the slice if it fits."""
        subject = self.subjects[title]
        drawing = self.workspace.drawing(subject)
        earlier = getattr(self, "subject", None)
        kept = self.underlay if earlier and self.underlay != self.underlays[0] else None
        if not earlier or earlier.planes.shape != subject.planes.shape:
            self.index = subject.planes.middle
        self.subject, self.drawing, self.planes = subject, drawing, subject.planes
        self.time = min(self.time, len(subject.time_points) - 1)
        self.name = self.name if self.name in subject.names else subject.names[0]
        self.underlay = kept if kept and kept in self.underlays else self.underlays[0]
        self.voxel, self.region, self.points, self._styles = None, None, [], {}

    def show_slice(self, index: int) -> None:
        """Go to a slice. The chosen voxel goes along."""
        self.index, self.points = index, []
        if self.voxel:
            self.voxel = tuple(
                index if n == self.planes.axis else at for n, at in enumerate(self.voxel)
            )

    def after_change(self) -> None:
        """Let go of the active region if it no longer exists."""
        if self.region not in self.drawing.names:
            self.region = None

    def overlap_note(self, number: int) -> str:
        """Say which regions have just lost voxels to a region, if any have."""
        losers, name = self.drawing.taken_by(number), self.drawing.names[number]
        return f"{name} has taken voxels from {listed(losers)}." if losers else ""

    def plane(self) -> NDArray[np.float32]:
        """Return the slice that is shown, (n_rows, n_columns)."""
        volume = self.point.volume(self.name, self.frame)
        return self.planes.cut(volume, self.index).astype(np.float32)

    def style(self) -> tuple[Limits, Colours]:
        """Return the colour limits and the colour map, which all slices and time points share.

        So do the maps of one name that several models have made.
        """
        plain = plain_name(self.name)
        frame = self.frame if self.point.frames(self.name).shape[3] > 1 else 0
        if (plain, frame) not in self._styles:
            is_series = self.name in self.point.offsets_ppm  # Too large to read for every time.
            values: Any = [
                point.volume(name, frame)[point.mask]
                for point in ([self.point] if is_series else self.subject.time_points)
                for name in point.readers
                if plain_name(name) == plain
            ]
            values = torch.from_numpy(np.concatenate(values).astype(np.float32))
            limits, colours = style_of(plain, values)
            is_anatomy = self.name in self.underlays
            self._styles[plain, frame] = (
                ((0, limits[1]), "gray") if is_anatomy else (limits, colours)
            )
        limits, colours = self._styles[plain, frame]
        return self.own_limits.get(plain, limits), colours

    def set_limit(self, end: int, text: str) -> None:
        """Take the typed lower (0) or upper (1) colour limit. No text restores both defaults."""
        if not text.strip():
            self.own_limits.pop(plain_name(self.name), None)
            return
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError("a colour limit must be a number. Clear it for the default.")
        low, high = self.style()[0]
        # A limit that passes the other pushes it along, so that either can be typed first.
        if end == 0:
            low, high = value, high if value < high else value + high - low
        else:
            low, high = low if low < value else value - (high - low), value
        if low < high:
            self.own_limits[plain_name(self.name)] = low, high

    def click(self, at: Point, reach: float) -> str:
        """Choose a voxel, or add a point to the shape. Points within `reach` count as one."""
        if self.tool == Tool.VOXEL:
            row, column, inside = self.planes.pixels(at)
            if inside:
                self.voxel = tuple(map(int, self.planes.voxels(self.index, row, column)))
            return ""
        if self.tool == Tool.POLYGON:
            ends = (self.points[0], self.points[-1]) if self.points else ()
            if all(math.dist(at, end) > reach for end in ends):
                self.points.append(at)
            elif len(self.points) > 2:
                corners, self.points = self.points, []
                return self._apply(shapes.polygon(self.planes, corners))
            return ""
        if not self.points:
            self.points = [at]
            return ""
        (start,), self.points = self.points, []
        if self.tool == Tool.CIRCLE:
            return self._apply(shapes.circle(self.planes, start, at))
        self.drawing.set_midline(shapes.Midline.through(start, at), self.index, self.times)
        return "The midline is set. Mirror uses it from now on."

    def drag(self, start: Point, end: Point, reach: float) -> str:
        """Draw a circle or the midline in one stroke. Any other stroke counts as a click."""
        if self.tool in (Tool.CIRCLE, Tool.MIDLINE) and math.dist(start, end) > reach:
            self.points = [start]
        return self.click(end, reach)

    def _apply(self, mask: shapes.Mask) -> str:
        """Add a finished shape to the active region, or take it out of that."""
        if not mask.any():
            raise InputError("this shape holds the centre of no voxel. Draw a larger one.")
        self.voxel = None
        if self.erases:
            self.drawing.erase(self.active, mask, self.index, self.times)
            return ""
        with self.drawing.step():
            self.region = self.region or self.drawing.add()
            self.drawing.paint(self.region, mask, self.index, self.times)
        return self.overlap_note(self.region)
