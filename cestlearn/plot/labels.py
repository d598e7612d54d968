"""What figures and tables call maps, B1 levels and errors."""

import math

from cestlearn.core.scan import is_position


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
