"""The choice among the kinds of image that a scanner stores in one series."""

from collections.abc import Collection

from cestlearn.core.errors import InputError, listed

KINDS = ("magnitude", "real", "imaginary", "phase", "map")
"""The first four are in the order in which Philips numbers them. A map has a physical unit."""


def choose_kind(kinds: Collection[str], named: str | None, prefix: str) -> str:
    """Return the kind that the user `named`, or else the only one that can be meant.

    `prefix` is what a user types before the name of a kind.
    """
    present = [kind for kind in KINDS if kind in kinds]
    usable = [kind for kind in present if kind in ("magnitude", "map")] or present
    if named in present or (not named and len(usable) == 1):
        return named or usable[0]
    choices = " or ".join(prefix + kind for kind in usable)
    raise InputError(f"it holds {listed(present)} images. Choose with {choices}.")
