"""The picture: one slice of a map over its underlay, with regions, midline and cursor."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from bokeh import events, models
from bokeh.palettes import gray
from matplotlib.colors import to_hex

from cestlearn.plot.colour_maps import colour_map
from cestlearn.report.viewer import readings, shapes, texts
from cestlearn.report.viewer.planes import Point
from cestlearn.report.viewer.session import NO_UNDERLAY, Session, Tool

SIDE_PX = 500
_REACH_PX = 6
_MARGIN = 1.3
# The line from the last click to the mouse is drawn by the browser, so that it never lags.
_RUBBER_BAND = """
const tool = plot.tags[0], {x, y} = cb_obj, n = sketch.data.x.length
if (cb_obj.event_name == "panstart") band.tags = [x, y]
if (cb_obj.event_name == "panend") band.tags = []
const drags = band.tags.length && (tool == "Circle" || tool == "Midline")
const [x0, y0] = drags ? band.tags : [sketch.data.x[n - 1], sketch.data.y[n - 1]]
if (x0 === undefined) {
    if (band.data.x.length) band.data = {x: [], y: []}
} else if (tool == "Circle") {
    const r = Math.hypot(x - x0, y - y0)
    const turn = Array.from({length: 49}, (_, i) => i * Math.PI / 24)
    band.data = {x: turn.map(a => x0 + r * Math.cos(a)), y: turn.map(a => y0 + r * Math.sin(a))}
} else {
    band.data = {x: [x0, x], y: [y0, y]}
}
"""


def put(source: models.ColumnDataSource, **columns: Any) -> None:
    """Give a source new columns. If they are those that it has, the browser hears nothing."""
    old = source.data
    if not all(name in old and _same(old[name], new) for name, new in columns.items()):
        source.data = columns


def _same(old: Any, new: Any) -> bool:
    if isinstance(new, list):
        return len(old) == len(new) and all(map(_same, old, new))
    return bool(np.array_equal(old, new, equal_nan=not isinstance(new, str)))


class Picture:
    """Draws a session's slice, and reports each stroke of the mouse as its start, end and reach."""

    def __init__(self, on_stroke: Callable[[Point, Point, float], None]):
        self._on_stroke, self._start, self._framed = on_stroke, (0.0, 0.0), ""
        self.shows_outlines = True
        self.x, self.y = models.Range1d(), models.Range1d()
        self._pan, zoom = models.PanTool(), models.WheelZoomTool(zoom_on_axis=False)
        self.plot = plot = models.Plot(
            name="picture",
            frame_width=SIDE_PX,
            frame_height=SIDE_PX,
            x_range=self.x,
            y_range=self.y,
            min_border=0,
            background_fill_color="black",
            toolbar_location=None,
            toolbar=models.Toolbar(tools=[self._pan, zoom], active_scroll=zoom),
        )
        self._grey = models.LinearColorMapper(palette=gray(256), low=0, nan_color="black")
        self._colours = models.LinearColorMapper(palette=gray(2), nan_color="#00000000")
        self._anatomy, self._map = (models.ColumnDataSource() for _ in range(2))
        self._outlines, self._midline, self._cursor = (models.ColumnDataSource() for _ in range(3))
        self._sketch = models.ColumnDataSource({"x": [], "y": []})
        band = models.ColumnDataSource({"x": [], "y": []}, syncable=False)
        whole: dict[str, Any] = {"image": "image", "x": 0, "y": 0, "dw": "width", "dh": "height"}
        self.map_glyph = models.Image(**whole, color_mapper=self._colours)
        plot.add_glyph(self._anatomy, models.Image(**whole, color_mapper=self._grey))
        plot.add_glyph(self._map, self.map_glyph)
        # The dark rim keeps every colour visible on every map.
        plot.add_glyph(self._outlines, models.MultiLine(line_color="black", line_width=3.5))
        plot.add_glyph(self._outlines, models.MultiLine(line_color="colour", line_width="width"))
        for colour, width in (("black", 4), ("white", 2)):
            ring = models.Scatter(size=14, fill_color=None, line_color=colour, line_width=width)
            plot.add_glyph(self._cursor, ring)
        dashed = models.Line(line_color="white", line_dash="dashed", line_width=1.5)
        plot.add_glyph(self._midline, dashed)
        for source in (self._sketch, band):
            plot.add_glyph(source, models.Line(line_color="white", line_width=2))
        plot.add_glyph(self._sketch, models.Scatter(size=8, fill_color="white"))
        middle, far = SIDE_PX // 2 - 6, SIDE_PX - 18
        self._letters = [
            models.Label(x=x, y=y, x_units="screen", y_units="screen", text_color="white")
            for x, y in ((4, middle), (far, middle), (middle, 4), (middle, far - 6))
        ]
        for label in self._letters:
            label.update(background_fill_color="black", padding=1)
        plot.center.extend(self._letters)

        arguments = {"plot": plot, "sketch": self._sketch, "band": band}
        follow = models.CustomJS(args=arguments, code=_RUBBER_BAND)
        for event in (events.MouseMove, events.PanStart, events.PanEnd):
            plot.js_on_event(event, follow)
        clear = models.CustomJS(args=arguments, code="band.data = {x: [], y: []}")
        self._sketch.js_on_change("data", clear)
        # Bokeh takes any two quick clicks for a double one, and a slow click for a press.
        for event in (events.Tap, events.DoubleTap, events.Press, events.PressUp):
            plot.on_event(event, self._mouse)
        for event in (events.PanStart, events.PanEnd):
            plot.on_event(event, self._mouse)

    def _mouse(self, event: Any) -> None:
        at = (event.x, event.y)
        if None in at:
            return
        if not isinstance(event, events.PressUp | events.PanEnd):
            self._start = at
        moves_picture = isinstance(event, events.PanEnd) and self.plot.tags == [Tool.VOXEL]
        x, y = (np.array([axis.start, axis.end], float) for axis in (self.x, self.y))
        in_frame = x[0] <= self._start[0] <= x[1] and y[0] <= self._start[1] <= y[1]
        if in_frame and not (moves_picture or isinstance(event, events.Press | events.PanStart)):
            self._on_stroke(self._start, at, _REACH_PX * (x[1] - x[0]) / SIDE_PX)

    def show(self, session: Session) -> None:
        """Bring the picture up to date. If the map cannot be read, none is shown."""
        if self._framed != session.subject.title:
            self.frame(session)
        self.plot.tags = [str(session.tool)]
        self.plot.toolbar.active_drag = self._pan if session.tool == Tool.VOXEL else None
        self._show_marks(session)
        planes: list[Any] = []
        anatomy: list[Any] = []
        try:
            (low, high), colours = session.style()
            palette = _palette(colours)
            self._colours.update(low=low, high=high)
            if palette != self._colours.palette:  # Bokeh would check each colour again.
                self._colours.palette = palette
            planes = [session.plane()]
            if session.underlay != NO_UNDERLAY:
                found = session.workspace.anatomy(session.subject, session.time, session.underlay)
                self._grey.high = found.white
                anatomy = [found.stack[session.index].astype(np.float32)]
        finally:
            width, height = session.planes.size
            for source, images in ((self._map, planes), (self._anatomy, anatomy)):
                put(
                    source, image=images, width=[width] * len(images), height=[height] * len(images)
                )

    def colour_bar(self, session: Session) -> str:
        """Return the colour bar as HTML. Bokeh's own would slow down every redrawing."""
        limits, colours = session.style()
        unit = readings.unit_of_map(session.point, session.name)
        return texts.colour_bar(_palette(colours), limits, unit)

    def frame(self, session: Session) -> None:
        """Zoom to the subject's mask."""
        planes, self._framed = session.planes, session.subject.title
        points = planes.centres[planes.stack(session.point.mask).any(axis=0)]
        x, y = (points.min(axis=0) + points.max(axis=0)) / 2
        half = min(_MARGIN * (np.ptp(points, axis=0).max() + 1), max(planes.size)) / 2
        half *= 1.06  # This leaves room for the letters.
        self.x.update(start=x - half, end=x + half)
        self.y.update(start=y - half, end=y + half)
        for label, letter in zip(
            self._letters, "".join(f"{s:2}" for s in planes.sides), strict=True
        ):
            label.update(text=letter, visible=letter != " ")

    def _show_marks(self, session: Session) -> None:
        planes, labels = session.planes, session.drawing.labels[session.time, session.index]
        # The active region comes last, so that its outline lies on top.
        numbers = sorted({*np.unique(labels).tolist()} - {0}, key=lambda n: n == session.region)
        numbers = numbers if self.shows_outlines else []
        edges = [shapes.outline(planes, labels == n).astype(np.float32) for n in numbers]
        put(
            self._outlines,
            xs=[points[:, 0].copy() for points in edges],
            ys=[points[:, 1].copy() for points in edges],
            colour=list(map(texts.region_colour, numbers)),
            width=[3 if number == session.region else 2 for number in numbers],
        )
        cursor = [planes.centre_of(session.voxel)] if session.voxel else []
        put(self._cursor, x=[x for x, _ in cursor], y=[y for _, y in cursor])
        ends = np.empty((0, 2))
        if session.shows_midline:
            ends = session.drawing.midline(session.time, session.index).ends(sum(planes.size))
        put(self._midline, x=ends[:, 0].copy(), y=ends[:, 1].copy())
        put(self._sketch, x=[p[0] for p in session.points], y=[p[1] for p in session.points])


@lru_cache
def _palette(colours: str | tuple[str, ...]) -> tuple[str, ...]:
    table = colour_map(colours)
    return tuple(map(to_hex, table(np.arange(table.N))))
