"""Which slice of which scan each panel of a figure shows, and where the panels stand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cestlearn.core.errors import InputError
from cestlearn.core.study_columns import split_repeat
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.plot import arguments
from cestlearn.plot.figures import Page
from cestlearn.plot.grid import wrapped
from cestlearn.plot.panels import Panel
from cestlearn.plot.slices import Slicer

_NARROWEST, _BESIDE_PANELS = 92, 130
"""In pixels: a panel with its gap, and the room of the row labels and the colour bar."""
_MOST_VIEWS, _MARGIN = 600, 0.1


@dataclass(frozen=True, eq=False)
class View:
    """One slice of one scan, and its place in the study."""

    scan: ScanMaps
    slicer: Slicer
    individual: str
    group: str
    time: str
    """The time point's title, or "" if the study has none."""
    time_rank: int

    @property
    def subject(self) -> str:
        """The scan's name, without the number of its repeat."""
        return split_repeat(self.scan.subject)[0]


def views_of(
    scans: Sequence[ScanMaps],
    slices: Any,
    focus: Sequence[str],
    whole: bool,
    radiological: bool,
    with_margin: bool,
) -> list[View]:
    """Cut the chosen `slices` of every scan, in the order of groups, individuals and times.

    Scans of one size are cropped alike, and an individual's time points show the same slice, by
    default the middle one of the regions `focus`.
    """
    study, crops, chosen, views = arguments.study_of(scans), _crops(scans, with_margin), {}, []
    pairs = sorted(zip(scans, study.scans, strict=True), key=lambda pair: study.rank_of(pair[1]))
    for scan, entry in pairs:
        if not scan.grid.is_image:
            raise InputError(f"{scan.subject} is a list of spectra, and has no image to draw.")
        whose, (group, time) = study.individual_of(entry), study.place_of(entry)
        key = (whose, scan.grid.mask.shape)
        if key not in chosen:
            own = [s for s, e in pairs if (study.individual_of(e), s.grid.mask.shape) == key]
            chosen[key] = _indices(own, slices, focus)
        for index in chosen[key]:
            slicer = Slicer(scan.grid, None, index, whole, radiological, crops[key[1]])
            if radiological and slicer.sides is None:
                raise InputError(
                    f"the position of {scan.subject} is unknown, and so is its right side. Leave "
                    "`radiological` out."
                )
            title = arguments.time_title(study, time) if time else ""
            views.append(View(scan, slicer, whose, group, title, study.times.index(time)))
        if len(views) > _MOST_VIEWS:
            raise InputError(
                f"a figure has room for {_MOST_VIEWS} slices. Choose fewer with `slice`."
            )
    return views


def _crops(scans: Sequence[ScanMaps], with_margin: bool) -> dict[Any, NDArray[np.bool_]]:
    """Return the box (x, y, z) around all masks of each size."""
    boxes: dict[Any, NDArray[np.bool_]] = {}
    for scan in scans:
        mask = scan.grid.mask.numpy()
        box = boxes.setdefault(scan.grid.mask.shape, np.zeros_like(mask))
        ends = [
            (n.min(), n.max(), int(_MARGIN * np.ptp(n)) if with_margin else 0)
            for n in mask.nonzero()
        ]
        box[tuple(np.s_[max(low - more, 0) : high + 1 + more] for low, high, more in ends)] = True
    return boxes


def _indices(scans: Sequence[ScanMaps], slices: Any, focus: Sequence[str]) -> list[int]:
    """Return the slices to show of one individual's scans."""
    if slices is None:
        for scan in scans:
            if (inside := arguments.voxels_in(scan, focus)).any():
                return [Slicer(scan.grid, inside).index]
        return [Slicer(scans[0].grid).index]
    slicer = Slicer(scans[0].grid)
    if isinstance(slices, str) and slices == "all":
        return sorted(
            {n for s in scans for n in s.grid.mask.nonzero()[:, slicer.axis].unique().tolist()}
        )
    if not (given := arguments.as_list(slices)):
        raise InputError("`slice` is empty. Give a slice's index, or leave it out.")
    return list(dict.fromkeys(arguments.index(one, slicer.n_slices, "slice") for one in given))


def arrange(
    views: Sequence[View], blocks: Sequence[Sequence[Panel]], titles: Any, page: Page
) -> tuple[list[list[Panel]], list[str]]:
    """Return rows of panels and their labels. Each of `blocks` is one map's panel for each view."""
    per_row = max(2, (page.width - _BESIDE_PANELS) // _NARROWEST)
    lines, shown, what = _lines(views)
    usual = list(dict.fromkeys(shown[n] for n in sorted(shown, key=lambda n: views[n].time_rank)))
    renamed = dict(zip(usual, arguments.own_titles(titles, usual, what), strict=True))
    rows, labels, above = list[list[Panel]](), list[str](), dict[int, str]()
    for panels in blocks:
        gap = replace(panels[0], is_gap=True)
        for label, numbers in lines:
            line = [
                gap if n is None else replace(panels[n], title=renamed[shown[n]]) for n in numbers
            ]
            for row in wrapped(line, per_row):
                # A title that stands above in the same column need not be repeated.
                rows.append(
                    [
                        replace(p, title="") if above.get(c) == p.title else p
                        for c, p in enumerate(row)
                    ]
                )
                above |= {c: panel.title for c, panel in enumerate(row) if not panel.is_gap}
                labels.append(label)
    length = max(map(len, rows))
    rows = [[*row, *[replace(row[0], is_gap=True, title="")] * (length - len(row))] for row in rows]
    return rows, labels if any(labels) else []


def _lines(views: Sequence[View]) -> tuple[list[tuple[str, list[int | None]]], dict[int, str], str]:
    """Return the labelled lines of views by their numbers, each view's title, and what it names."""
    lines: dict[Any, tuple[str, list[int | None]]] = {}
    n_scans, several = len({view.scan for view in views}), len({v.individual for v in views}) > 1
    places = {(view.individual, view.time) for view in views}
    if n_scans < len(views):
        for number, view in enumerate(views):
            name = view.scan.subject if several or not view.time else view.time
            lines.setdefault(view.scan, (name if n_scans > 1 else "", []))[1].append(number)
        titles, what = [f"slice {view.slicer.index}" for view in views], "slice"
    elif views[0].time and len(places) == len(views) > len({view.individual for view in views}):
        ranks = sorted({view.time_rank for view in views})
        for number, view in enumerate(views):
            name = ", ".join(filter(None, [view.individual, view.group])) if several else ""
            line = lines.setdefault(view.individual, (name, [None] * len(ranks)))[1]
            line[ranks.index(view.time_rank)] = number
        titles, what = [view.time for view in views], "time point"
    else:
        for number, view in enumerate(views):
            lines.setdefault(view.group, (view.group, []))[1].append(number)
        names = [view.scan.subject for view in views]
        if len(set(names)) < len(names):  # Such as two fits of one scan.
            names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
        titles = ["\n".join(filter(None, [n, v.time])) for n, v in zip(names, views, strict=True)]
        what = "scan"
    return list(lines.values()), dict(enumerate(titles)), what
