"""The widgets. Each reports what the user does, and follows the session in `show`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bokeh import models

from cestlearn.core.study_columns import split_repeat
from cestlearn.report.viewer import actions, label_files
from cestlearn.report.viewer.session import Session, Tool

Act = Callable[[Callable[[], str | None]], None]
"""Runs what the user has asked for, shows its note or its refusal, and updates the page."""
_MOVES = {"←": (-1, 0), "→": (1, 0), "↑": (0, 1), "↓": (0, -1)}
_PROMPT = ("", "choose…")


class _Widgets:
    """Makes widgets that the page's template and the tests find by name."""

    def __init__(self, session: Session, act: Act):
        self.session, self.act, self.roots = session, act, list[Any]()

    def add(self, kind: Any, name: str, on_change: Callable[[Any], Any], **more: Any) -> Any:
        """Make a widget, whose new value goes to `on_change`."""
        widget = kind(name=name, margin=0, **more)
        if kind is models.Button:
            widget.on_click(lambda: self.act(partial(on_change, self.session)))
        else:
            field = "active" if kind in (models.Checkbox, models.RadioButtonGroup) else "value"
            widget.on_change(field, lambda attr, old, new: self.act(partial(on_change, new)))
        self.roots.append(widget)
        return widget

    def setter(self, field: str, convert: Callable[[Any], Any] = lambda value: value) -> Any:
        """Return a function that sets one field of the session."""
        return lambda value: setattr(self.session, field, convert(value))


class ViewControls(_Widgets):
    """The choice of subject, map, underlay, colours, slice, time point and frame."""

    def __init__(self, session: Session, act: Act):
        super().__init__(session, act)
        add, setter = self.add, self.setter
        self.subject = add(
            models.Select, "subject", session.show_subject, title="Subject", width=210
        )
        self.subject.options = list(session.subjects)
        self.map = add(models.Select, "map", setter("name"), title="Map", width=200)
        self.underlay = add(
            models.Select, "underlay", setter("underlay"), title="Underlay", width=115
        )
        self.low, self.high = (
            add(models.TextInput, name, partial(session.set_limit, end), title=title, width=90)
            for end, name, title in ((0, "low", "Colours from"), (1, "high", "to"))
        )
        self.slice, self.time, self.frame = (
            add(models.Slider, name, on_change, start=first, end=first + 1, value=first, width=488)
            for name, on_change, first in (
                ("slice", session.show_slice, 0),
                ("time", setter("time", lambda number: number - 1), 1),
                ("frame", setter("frame", lambda number: number - 1), 1),
            )
        )
        self.slice.title = "Slice index"

    def show(self) -> None:
        """Set the widgets to the session's state."""
        session = self.session
        self.subject.value = session.subject.title
        self.map.update(options=session.subject.names, value=session.name)
        self.underlay.update(options=session.underlays, value=session.underlay)
        _set_slider(self.slice, session.index, session.planes.n_slices)
        _set_slider(self.time, session.time, len(session.subject.time_points))
        repeat = split_repeat(session.point.name)[1]  # An earlier repeat may have no maps.
        is_other = repeat not in (None, str(session.time + 1))
        self.time.title = f"Time point (repeat {repeat})" if is_other else "Time point"
        n_frames = session.point.frames(session.name).shape[3]
        frame = min(session.frame, n_frames - 1)
        _set_slider(self.frame, frame, n_frames)
        offsets = session.point.offsets_ppm.get(session.name, ())
        at = f" at {offsets[frame % len(offsets)]:g} ppm" if len(offsets) else ""
        self.frame.title = f"Frame{at}"
        self.low.value, self.high.value = (f"{limit:.4g}" for limit in session.style()[0])


def _set_slider(slider: models.Slider, index: int, count: int) -> None:
    first = int(slider.start)
    slider.update(visible=count > 1, end=first + max(count - 1, 1), value=first + index)


class RegionControls(_Widgets):
    """The tools, and the buttons that name, copy, mirror, move, open and save regions."""

    def __init__(self, session: Session, act: Act):
        super().__init__(session, act)
        add, setter = self.add, self.setter
        self._named_for, self._refused = "", ""
        tools = [str(tool) for tool in Tool]
        self.tool = add(models.RadioButtonGroup, "tool", self._take_tool, labels=tools, width=320)
        self.erase = add(models.Checkbox, "erase", setter("erases"), label="Erase")
        self.region = add(models.Select, "region", self._choose, title="Region", width=190)
        self.name = add(
            models.TextInput, "name", partial(actions.rename, session), title="Name", width=190
        )
        buttons = (actions.add, actions.mirror, actions.delete, actions.undo)
        for label, action in zip(("New region", "Mirror", "Delete", "Undo"), buttons, strict=True):
            add(models.Button, action.__name__, action, label=label)
        for number, (arrow, (right, up)) in enumerate(_MOVES.items()):
            add(
                models.Button,
                f"move_{number}",
                partial(actions.move, right=right, up=up),
                label=arrow,
            )
        self.copy = add(
            models.Select, "copy_to", partial(actions.copy, session), title="Copy to", width=190
        )
        label = "Changes apply to all time points"
        self.every = add(models.Checkbox, "every_time", setter("at_every_time"), label=label)
        self.open = add(
            models.Select, "open", partial(actions.open_labels, session), title="Open", width=100
        )
        self.file = add(models.TextInput, "file", lambda _: None, title="File name", width=210)
        self.save = add(models.Button, "save", self._save, label="Save")
        self.replace = add(models.Button, "replace", self._replace, label="Replace")
        self.replace.button_type = "danger"

    def _take_tool(self, number: int) -> None:
        self.session.tool, self.session.points = list(Tool)[number], []

    def _choose(self, number: str) -> None:
        self.session.region, self.session.voxel = int(number) if number else None, None

    def _save(self, session: Session) -> str:
        self._refused = ""
        try:
            return actions.save(session, self.file.value)
        except label_files.ExistingFileError:
            self._refused = self.file.value
            raise

    def _replace(self, session: Session) -> str:
        """Replace the one file that the user has just been asked about."""
        agreed, self._refused = self._refused == self.file.value, ""
        return actions.save(session, self.file.value, replace=agreed)

    def show(self) -> None:
        """Set the widgets to the session's state."""
        session, names = self.session, self.session.drawing.names
        self.tool.active, self.erase.active = list(Tool).index(session.tool), session.erases
        options = [(str(number), name) for number, name in sorted(names.items())]
        self.region.update(
            options=[("", "a new region"), *options], value=str(session.region or "")
        )
        self.name.value = names.get(session.region or 0, "")
        for menu, choices in (
            (self.copy, actions.copy_targets(session)),
            (self.open, actions.openable(session)),
        ):
            options = [_PROMPT, *((choice, choice) for choice in choices)]
            menu.update(options=options, value="", disabled=not choices)
        self.every.update(
            active=session.at_every_time, visible=len(session.subject.time_points) > 1
        )
        if self._named_for != session.subject.title:
            self._named_for, self._refused = session.subject.title, ""
            self.file.value = label_files.default_name(session.subject.name)
        self.save.button_type = "default" if session.drawing.is_saved else "primary"
        self.replace.visible = bool(self._refused) and self._refused == self.file.value
