"""The charts: a spectrum with its fit, the small pools with the residual, and the time course."""

from typing import Any

import numpy as np
from bokeh import models

from cestlearn.physics.signal_model import WATER
from cestlearn.plot.colours import pool_colours
from cestlearn.report.viewer import readings, texts
from cestlearn.report.viewer.picture import put
from cestlearn.report.viewer.readings import NEAR_WATER_PPM, Curve, Spectrum
from cestlearn.report.viewer.session import Session

_WIDTH_PX = 305
_BROAD_POOLS = (WATER, "mt")
"""They are drawn with Z, since they would flatten the other pools."""
_DATA_COLOURS = ("#000000", "#d62728", "#1f77b4", "#2ca02c", "#9467bd")
_FIT_COLOUR, _BACKGROUND_COLOUR, _RESIDUAL_COLOUR = "#777777", "#56b4e9", "#000000"


class Chart:
    """Lines and dots over an x axis."""

    def __init__(self, name: str, height_px: int, x_range: models.Range1d, x_label: str):
        self._lines = models.ColumnDataSource({"xs": [], "ys": [], "colour": []})
        self._dots = models.ColumnDataSource({"x": [], "y": [], "colour": []})
        self.y = models.Range1d()
        self.plot = models.Plot(
            name=name,
            frame_width=_WIDTH_PX,
            frame_height=height_px,
            x_range=x_range,
            y_range=self.y,
            min_border_left=76,
            toolbar_location=None,
        )
        self.x_axis, self.y_axis = (
            models.LinearAxis(axis_label_text_font_style="normal", minor_tick_line_color=None)
            for _ in range(2)
        )
        self.x_axis.axis_label = x_label
        self.y_axis.ticker = models.BasicTicker(desired_num_ticks=4)
        for number, (axis, side) in enumerate(((self.x_axis, "below"), (self.y_axis, "left"))):
            self.plot.add_layout(axis, side)
            self.plot.add_layout(models.Grid(dimension=number, axis=axis))
        self.plot.add_glyph(self._lines, models.MultiLine(line_color="colour", line_width=1.5))
        self.plot.add_glyph(
            self._dots, models.Scatter(fill_color="colour", line_color=None, size=4)
        )

    def show(
        self, lines: list[tuple[Curve, str]], dots: list[tuple[Curve, str]], with_zero: bool = True
    ) -> None:
        """Draw curves in their colours, with the y axis fitted to what is within the x range."""
        xs, ys = ([np.asarray(curve[n], float) for curve, _ in lines] for n in (0, 1))
        put(self._lines, xs=xs, ys=ys, colour=[colour for _, colour in lines])
        x, y = (np.concatenate([[], *(curve[n] for curve, _ in dots)]) for n in (0, 1))
        put(self._dots, x=x, y=y, colour=[colour for curve, colour in dots for _ in curve[0]])
        x, y, span = np.concatenate([x, *xs]), np.concatenate([y, *ys]), self.plot.x_range
        ends = sorted([span.start, span.end])
        seen = y[np.isfinite(y) & (ends[0] <= x) & (x <= ends[1])]
        seen = np.append(seen, 0) if with_zero else seen
        if len(seen):
            margin = 0.08 * (np.ptp(seen) or abs(seen[0]) or 1)
            low, high = seen.min() - margin, seen.max() + margin
            start, end = np.array([self.y.start, self.y.end], float)
            # An axis that stays lets the eye compare two voxels, and is quicker to draw.
            if not (start <= seen.min() and seen.max() <= end and end - start < 1.6 * (high - low)):
                self.y.update(start=low, end=high)


class Charts:
    """Draws the spectrum and the time course of a session's voxel or regions."""

    def __init__(self) -> None:
        self.shows_all_offsets = False
        self._offsets = models.Range1d(NEAR_WATER_PPM, -NEAR_WATER_PPM)
        self._times = models.Range1d()
        self.z = Chart("spectrum", 170, self._offsets, "offset (ppm)")
        self.pools = Chart("pools", 130, self._offsets, "offset (ppm)")
        self.course = Chart("course", 110, self._times, "time point")
        self.pools.y_axis.axis_label = "pools, residual"
        self.course.y_axis.axis_label = "mean"
        self.course.x_axis.ticker = models.BasicTicker(min_interval=1)

    def show_spectrum(self, session: Session) -> str:
        """Draw the spectrum, and return its title and legend as HTML."""
        chosen = session.chosen_voxels
        found = Spectrum()
        try:
            found = readings.spectrum(session.point, chosen[session.time]) if chosen else found
        finally:  # If this one cannot be read, the last one must not stay.
            legend = self._draw_spectrum(session, found)
        return texts.spectrum_title(session, found) + texts.legend(legend)

    def _draw_spectrum(self, session: Session, found: Spectrum) -> dict[str, str]:
        legend = {
            name: _DATA_COLOURS[number % len(_DATA_COLOURS)]
            for number, name in enumerate(found.measured)
        }
        dots = [(curve, legend[name]) for name, curve in found.measured.items()]
        lines, small = [], []
        if found.fit:
            legend["fit"] = _FIT_COLOUR
            lines.append((found.fit, _FIT_COLOUR))
        if found.background and WATER not in found.pools:  # As in PLOF, where it holds water.
            legend["background"] = _BACKGROUND_COLOUR
            lines.append((found.background, _BACKGROUND_COLOUR))
        for name, colour in pool_colours(list(found.pools)).items():
            (offsets, part), legend[name] = found.pools[name], colour
            if name in _BROAD_POOLS and found.background:
                lines.append(((offsets, found.background[1] - part), legend[name]))
            else:
                small.append(((offsets, part), legend[name]))
        self._set_offsets(np.concatenate([[], *(curve[0] for curve, _ in (*dots, *lines))]))
        model = session.point.model
        self.z.y_axis.axis_label = "Z" if model else "signal"
        self.z.plot.visible = bool(session.point.measured or (model and model.has_formula))
        self.pools.plot.visible = bool(model and (model.has_formula or session.point.fitted))
        self.z.show(lines, dots)
        self.pools.show(small, [(found.residual, _RESIDUAL_COLOUR)] if found.residual else [])
        return legend

    def _set_offsets(self, offsets_ppm: Any) -> None:
        """Run the axis from positive to negative offsets, as in NMR."""
        near = offsets_ppm[np.abs(offsets_ppm) <= NEAR_WATER_PPM + 0.01]
        shown = offsets_ppm if self.shows_all_offsets or len(near) < 2 else near
        if len(shown):
            margin = 0.03 * np.ptp(shown) or 1
            self._offsets.update(start=shown.max() + margin, end=shown.min() - margin)

    def show_course(self, session: Session) -> str:
        """Draw the shown map over time in each region and the voxel. Returns a title as HTML."""
        points, drawing, curves = session.subject.time_points, session.drawing, []
        times = range(len(points))
        try:
            # A series is too large to read for every time point.
            if len(points) == 1 or session.name in session.point.offsets_ppm:
                return ""
            groups = [
                ([drawing.voxels(number, time) for time in times], texts.region_colour(number))
                for number in drawing.names
            ]
            if session.voxel:
                groups.append((session.chosen_voxels, "#000000"))
            for voxels, colour in groups:
                found = (readings.statistics(points[t], session.name, 0, voxels[t]) for t in times)
                curves.append(((np.add(times, 1), np.array([one.mean for one in found])), colour))
        finally:
            self.course.plot.visible = bool(curves)
            self._times.update(start=0.7, end=len(points) + 0.3)
            self.course.show(curves, curves, with_zero=False)
        voxel = ". The voxel is black" if session.voxel else ""
        return texts.paragraph(f"{session.name} over time{voxel}") if curves else ""
