"""What figures and tables call maps and B1 levels."""

import math

from cestlearn.core.scan import is_position


def level_name(b1_ut: float | None) -> str:
    return "frames" if b1_ut is None else f"{b1_ut:g} µT"


def short_name(name: str) -> str:
    return name.removesuffix("_amplitude")


def format_error(target: str, error: float) -> str:
    if math.isnan(error):
        return "n/a"
    return f"{error:.3f} ppm" if is_position(target) else f"{error:.1%}"
