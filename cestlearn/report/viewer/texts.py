"""The viewer's tables and notes as HTML. Every name in them is escaped here."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from matplotlib.ticker import MaxNLocator

from cestlearn.report.viewer import readings
from cestlearn.report.viewer.session import Session, Tool

STYLE = """
:host { font-size: 13px; } .bk-clearfix { display: block !important; width: 100%; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: 1px 8px 1px 0; text-align: left; white-space: nowrap; }
th { border-bottom: 1px solid #bbb; } tr:nth-child(even) td { background: #f4f4f4; }
td:first-child { white-space: normal; } p { overflow-wrap: anywhere; } p { margin: 2px 0; }
.chosen td { font-weight: bold; } .problem { color: #b00020; } .hint { color: #555; }
.bar { position: relative; height: 12px; margin: 0 14px 18px; } .unit { text-align: center; }
.bar span { position: absolute; top: 16px; transform: translateX(-50%); font-size: 12px; }
.bar span::before { content: ""; position: absolute; left: 50%; top: -4px; height: 4px;
    border-left: 1px solid; }
"""
_REGION_COLOURS = (
    *("#ff2d55", "#19d3ff", "#ff9500", "#d65cff", "#3ddc5a"),
    *("#ff8ac2", "#4d7dff", "#c9a800", "#b5651d", "#8fa3ad"),
)
_HINTS = {
    Tool.VOXEL: "Click a voxel. Drag to move the picture, and scroll to zoom.",
    Tool.POLYGON: "Click each corner. To finish, click the first or the last corner again.",
    Tool.CIRCLE: "Drag from the centre to the rim, or click both.",
    Tool.MIDLINE: "Drag along the midline, or click two points on it.",
}


def region_colour(number: int) -> str:
    """Return the colour of a region's outline and time course."""
    return _REGION_COLOURS[(number - 1) % len(_REGION_COLOURS)]


def paragraph(text: str, kind: str = "") -> str:
    """Return text as a paragraph, of the `kind` "problem" or "hint" if it is one."""
    return f'<p class="{kind}">{escape(text)}</p>' if text else ""


def problem(message: str) -> str:
    """Return an error's message as a paragraph. A name or a path at its start keeps its case."""
    if message.partition(" ")[0] in ("a", "by", "no", "region", "the", "there", "this", "two"):
        message = message[0].upper() + message[1:]
    return paragraph(message, "problem")


def hint(session: Session) -> str:
    """Say how the active tool is used."""
    return paragraph(_HINTS[session.tool], "hint")


def cautions(session: Session) -> str:
    """Return the cautions of the shown scan, folded away under their number."""
    if not (texts := session.point.cautions):
        return ""
    count = "1 caution" if len(texts) == 1 else f"{len(texts)} cautions"
    summary = f'<summary class="problem">These maps come with {count}.</summary>'
    return f"<details>{summary}{''.join(map(paragraph, texts))}</details>"


def legend(colours: Mapping[str, str]) -> str:
    """Return names, each behind a mark in its colour."""
    return " &ensp;".join(f"{_mark(colour)}{escape(name)}" for name, colour in colours.items())


def colour_bar(palette: Sequence[str], limits: tuple[float, float], unit: str) -> str:
    """Return a level bar of colours, with round values and the unit under it."""
    low, high = limits
    shown = palette[:: max(len(palette) // 64, 1)]
    stops = (f"{c} {n / len(shown):.2%} {(n + 1) / len(shown):.2%}" for n, c in enumerate(shown))
    ticks = (
        f'<span style="left: {(tick - low) / (high - low):.2%}">{tick:.6g}</span>'
        for tick in MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high)
        if low <= tick <= high
    )
    return (
        f'<div class="bar" style="background: linear-gradient(to right, {", ".join(stops)})">'
        f'{"".join(ticks)}</div><p class="unit">{escape(unit)}&nbsp;</p>'
    )


def voxel_table(session: Session) -> str:
    """Return every map's value at the chosen voxel."""
    if not (voxel := session.voxel):
        return paragraph("Click a voxel to see its values here.", "hint")
    where = f"Voxel {voxel}"
    if (position := session.planes.position_mm(voxel)) is not None:
        where += f", at ({', '.join(f'{mm:.1f}' for mm in position)}) mm"
    reason = readings.why_no_values(session.point, voxel)
    rows = [
        (
            one.name == session.name,
            [escape(one.name), _number(one.value), _number(one.spread, ".2g"), escape(one.unit)],
        )
        for one in readings.voxel_values(session.subject, session.time, voxel)
        if not (reason and math.isnan(one.value))
    ]
    if session.name in session.point.offsets_ppm:
        value = float(session.point.volume(session.name, session.frame)[voxel])
        rows.insert(0, (True, [escape(session.name), _number(value), "", ""]))
    why = paragraph(reason and f"It has no values: {reason}.", "problem")
    table = _table(["map", "value", "±", "unit"], rows) if rows else ""
    return f"<p><b>{where}</b></p>{why}{table}"


def region_table(session: Session) -> str:
    """Return the shown map's statistics in each region, over all slices of this time point."""
    rows = []
    for number, name in sorted(session.drawing.names.items()):
        voxels = session.drawing.voxels(number, session.time)
        count, *values = readings.statistics(session.point, session.name, session.frame, voxels)
        size = f"{count}" if count == len(voxels[0]) else f"{count} of {len(voxels[0])}"
        breakable = escape(name).replace("_", "_<wbr>")
        cells = [_mark(region_colour(number)) + breakable, size, *map(_number, values)]
        rows.append((number == session.region, cells))
    if not rows:
        return paragraph("Choose Polygon or Circle, and draw a region in the picture.", "hint")
    title = f"<p><b>{escape(session.name)}</b> in each region</p>"
    return title + _table(["region", "voxels", "mean", "SD", "median"], rows)


def spectrum_title(session: Session, spectrum: readings.Spectrum) -> str:
    """Say whose spectrum is drawn, and why any part of it is missing."""
    if session.voxel:
        title = f"Voxel {session.voxel}"
    elif session.region:
        part = ", a random sample" if spectrum.is_sample else ""
        name = session.drawing.names[session.region]
        title = f"{name}: mean of {spectrum.n_voxels:,} voxels{part}"
    else:
        return paragraph("Click a voxel or draw a region to see its spectrum.", "hint")
    point, missing = session.point, ""
    if not point.measured and point.model:
        missing = "The measured spectra were not saved. To see them, fit with --save-spectra."
    elif not point.measured:
        missing = "These maps come without spectra."
    return f"<p><b>{escape(title)}</b></p>{paragraph(missing, 'hint')}"


def _mark(colour: str) -> str:
    return f'<span style="color: {colour}">■</span>&nbsp;'


def _number(value: float | None, style: str = ".4g") -> str:
    return "" if value is None else "n/a" if math.isnan(value) else format(value, style)


def _table(header: Sequence[str], rows: Iterable[tuple[bool, Sequence[str]]]) -> str:
    """Return a table of cells that are HTML already. Rows that start with True are bold."""
    lines = ["<tr><th>" + "</th><th>".join(header) + "</th></tr>"]
    for chosen, cells in rows:
        kind = "chosen" if chosen else ""
        lines.append(f'<tr class="{kind}"><td>' + "</td><td>".join(cells) + "</td></tr>")
    return f"<table>{''.join(lines)}</table>"
