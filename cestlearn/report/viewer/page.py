"""One page of the viewer: it joins the session to the picture, the charts and the widgets."""

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from functools import partial
from importlib.resources import files
from itertools import chain
from typing import Any

from bokeh import models
from bokeh.document import Document

from cestlearn.core.cautions import collect_cautions
from cestlearn.core.errors import CestlearnError
from cestlearn.report.viewer import texts
from cestlearn.report.viewer.charts import Charts
from cestlearn.report.viewer.controls import RegionControls, ViewControls
from cestlearn.report.viewer.picture import Picture
from cestlearn.report.viewer.session import Session
from cestlearn.report.viewer.workspace import Workspace

_TEXTS = ("note", "hint", "cautions", "scale", "legend", "caption", "regions", "voxel")


def fill_document(workspace: Workspace, background: Executor, document: Document) -> None:
    """Build the page in a Bokeh document. `background` reads images before they are clicked."""
    document.title = f"cestlearn: {workspace.folder.name}"
    try:
        with collect_cautions(silent=True) as cautions:
            session = Session(workspace)
    except (CestlearnError, OSError) as error:  # The folder has changed since the viewer started.
        document.add_root(_text_area("note", texts.problem(str(error))))
        return
    page = Page(session, background)
    page.act(lambda: " ".join(caution.text for caution in cautions))
    document.template = files(__package__).joinpath("page.html").read_text("utf-8")
    warn = models.CustomJS(code='document.getElementById("closed").hidden = false')
    document.on_event("document_ready", lambda event: page.read_ahead())
    document.js_on_event("connection_lost", warn)
    document.config.update(reconnect_session=False, notify_connection_status=False)
    with document.models.freeze():  # Or each root would search all the others again.
        for root in page.roots:
            document.add_root(root)


def _text_area(name: str, text: str = "") -> models.Div:
    return models.Div(
        name=name,
        text=text,
        margin=0,
        disable_math=True,
        sizing_mode="stretch_width",
        stylesheets=[texts.STYLE],
    )


class Page:
    """Each widget and chart is a root of its own, so that a change lays out nothing else."""

    def __init__(self, session: Session, background: Executor):
        self.session, self._background = session, background
        self._is_updating, self._shown = False, dict[str, Hashable]()
        self._picture = Picture(lambda *stroke: self.act(lambda: session.drag(*stroke)))
        self._charts = charts = Charts()
        self._view, self._regions = (
            ViewControls(session, self.act),
            RegionControls(session, self.act),
        )
        self._texts = {name: _text_area(name) for name in _TEXTS}
        opacity = models.Slider(name="opacity", title="Opacity", start=0, end=1, value=1, step=0.05)
        opacity.update(width=110, margin=0)
        fade = "glyph.global_alpha = {value: cb_obj.value}"
        opacity.js_on_change(
            "value", models.CustomJS(args={"glyph": self._picture.map_glyph}, code=fade)
        )
        self._view.add(models.Button, "reset", self._picture.frame, label="Reset zoom")
        self._view.add(
            models.Checkbox,
            "all_offsets",
            lambda chosen: setattr(charts, "shows_all_offsets", chosen),
            label="All offsets",
        )
        self._view.add(
            models.Checkbox,
            "outlines",
            lambda chosen: setattr(self._picture, "shows_outlines", chosen),
            label="Outlines",
            active=True,
        )
        self.roots: list[Any] = [
            self._picture.plot,
            *(chart.plot for chart in (charts.z, charts.pools, charts.course)),
            *self._view.roots,
            *self._regions.roots,
            *self._texts.values(),
            opacity,
        ]

    def act(self, action: Callable[[], str | None]) -> None:
        """Do what the user has asked for, and update the page. A refusal becomes a note."""
        if self._is_updating:  # A widget that follows the session reports that as a change too.
            return
        self._is_updating, notes = True, []
        try:
            with collect_cautions(silent=True) as cautions:
                for step in chain([action, self.session.after_change], self._updates()):
                    try:
                        notes.append(texts.paragraph(step() or ""))
                    except (CestlearnError, OSError) as error:
                        notes.append(texts.problem(str(error)))
            notes += [texts.problem(caution.text) for caution in cautions]
            self._texts["note"].text = "".join(dict.fromkeys(notes))
        finally:
            self._is_updating = False

    def _updates(self) -> Iterator[Callable[[], None]]:
        """Yield the update of each part. One that fails must not leave the others out of date."""
        session, charts = self.session, self._charts
        yield from (self._view.show, self._regions.show, partial(self._picture.show, session))
        regions = (session.drawing.revision, session.region)
        the_map = (session.point, session.name, session.frame)
        chosen = (session.point, session.voxel or regions, charts.shows_all_offsets)
        for area, inputs, make in (
            ("scale", (the_map, tuple(session.own_limits.items())), self._picture.colour_bar),
            ("hint", session.tool, texts.hint),
            ("cautions", session.point, texts.cautions),
            ("voxel", (the_map, session.voxel), texts.voxel_table),
            ("regions", (the_map, regions), texts.region_table),
            ("legend", chosen, charts.show_spectrum),
            (
                "caption",
                (session.subject, session.name, session.voxel, regions),
                charts.show_course,
            ),
        ):
            yield partial(self._refresh, area, inputs, make)
        if "read" in self._shown:  # Not before the page is drawn, which it would slow down.
            yield self.read_ahead

    def read_ahead(self) -> None:
        """Start to read the shown time point's images in the background, unless that is done."""
        if self._shown.get("read") != self.session.point:
            self._shown["read"] = self.session.point
            self._background.submit(self.session.point.read_ahead)

    def _refresh(self, area: str, inputs: Hashable, make: Callable[[Session], str]) -> None:
        """Make a text anew, with the chart that belongs to it, if its inputs have changed."""
        if self._shown.get(area) != inputs:
            self._shown[area], text = None, ""
            try:
                text, self._shown[area] = make(self.session), inputs
            finally:  # The numbers of another voxel or subject must not stay.
                self._texts[area].text = text
