"""What figures and tables call maps, B1 levels and errors."""

import math
import re
from typing import Any

from cestlearn.core.map_names import is_position, unit_of
from cestlearn.physics.signal_model import SignalModel

_PRINTED: dict[str, Any] = {
    r"_(se|sd)$": lambda found: f", {found[1].upper()}",
    r"^mtr_asym_(.+)ppm": r"MTRasym at \1 ppm",
    r"^ld_(.+)ppm": lambda found: f"Lorentzian difference at {found[1].replace('-', '−')} ppm",
    r"mtr_rex\b": "MTRRex",
    r"^b1_map": "relative B1",
    r"^r_squared": "R²",
    r"_center\b": " centre",
    r"(?<![^\W_])(noe|mt|arex|[bmt][012])(?![^\W_])": lambda found: found[1].upper(),
}


def level_name(b1_ut: float | None) -> str:
    """Name the frames of one B1 level, as in "0.6 µT"."""
    return "frames" if b1_ut is None else f"{b1_ut:g} µT"


def short_name(name: str) -> str:
    """Shorten an amplitude map's name to its pool's. Other names stay as they are."""
    return name.removesuffix("_amplitude")


def marked_title(title: str, simulated: bool) -> str:
    """Say in a title that its results come from simulated data, if they do."""
    return f"{title} (simulated data)" if simulated else title


def format_number(value: float, style: str) -> str:
    """Format a number in a `style` such as ".3f", or as "n/a" if it is NaN."""
    return "n/a" if math.isnan(value) else format(value, style)


def format_error(target: str, error: float) -> str:
    """Format a `Score.error`: in ppm for a centre or shift, and else as a percentage."""
    if is_position(target) and not math.isnan(error):
        return f"{error:.3f} ppm"
    return format_number(error, ".1%")


def printed_name(name: str) -> str:
    """Return what a paper calls a map, as in "NOE amplitude" or "MTRasym at 3.5 ppm"."""
    for pattern, words in _PRINTED.items():
        name = re.sub(pattern, words, name)
    return name.replace("_", " ")


def unit_label(name: str, model: SignalModel | None = None) -> str:
    """Return the unit of any map, or "" if it has none or none is known."""
    name = name.removesuffix("_sd").removesuffix("_se")
    if name.endswith("_arex"):
        return "1/s"
    return (model.unit(name) if model else "") or unit_of(name)


def title_of(name: str) -> str:
    """Return a map's name, with its unit if that is ppm or 1/s."""
    unit = unit_label(name)
    return f"{name} ({unit})" if unit in ("ppm", "1/s") else name
