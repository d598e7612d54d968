"""The colours of pools, which are the same in every figure, and those of regions and groups."""

from collections.abc import Sequence
from itertools import cycle

# Okabe and Ito's colours come first, as readers with a colour deficiency can tell them apart.
DISTINCT = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#8c564b", "#999933", "#444444"),
)
_POOLS = {"water": 0, "amide": 1, "noe": 2, "mt": 3, "amine": 4, "guanidine": 6, "creatine": 7}


def pool_colours(names: Sequence[str]) -> dict[str, str]:
    """Give the usual pools their own colours, and the others those that are left."""
    known = {name: DISTINCT[_POOLS[name.lower()]] for name in names if name.lower() in _POOLS}
    left = cycle([colour for colour in DISTINCT[5:] + DISTINCT[:5] if colour not in known.values()])
    return {name: known.get(name) or next(left) for name in names}


def colours_of(names: Sequence[str]) -> dict[str, str]:
    """Give each of some regions or groups a colour, in their order."""
    return dict(zip(names, cycle(DISTINCT)))
