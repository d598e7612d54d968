"""What a map's name says about it: its unit, and whether studies read it."""

import re

B0_SHIFT = "b0_shift"
_UNITS = {"t1_s": "s", "saturation_s": "s", "b1_ut": "µT", "frequency_mhz": "MHz"}


def unit_of(name: str) -> str:
    """Return the unit of a parameter map, or "" if its name does not tell it."""
    if is_position(name) or name.endswith("_width"):
        return "ppm"
    if re.fullmatch(r"baseline|residual|noise|.*_amplitude|(ld|mtr_asym)_.*ppm", name):
        return "fraction of M0"
    return "1/s" if name.endswith("_rate") else _UNITS.get(name, "")


def is_position(name: str) -> bool:
    """Return whether a map is a place on the frequency axis, which has no relative error."""
    return name == B0_SHIFT or name.endswith("_center")


def amplitude_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the amplitudes other than water's, unless water's is the only one."""
    amplitudes = tuple(name for name in names if name.endswith("_amplitude"))
    return tuple(name for name in amplitudes if name != "water_amplitude") or amplitudes


def contrast_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the Lorentzian differences, MTRasym and MTRRex among the names of maps."""
    return tuple(name for name in names if re.fullmatch(r"(ld|mtr_asym)_.*ppm|.*_mtr_rex", name))


def headline_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the maps that studies read: the solutes' amplitudes, contrasts and the B0 shift."""
    if not (amplitudes := amplitude_names(names)):  # A user's formula may have none.
        return tuple(name for name in names if name not in _UNITS) or names
    return (*amplitudes, *contrast_names(names), *(name for name in names if name == B0_SHIFT))
