"""The colours of pools, which are the same in every figure, and those of regions and groups."""

import zlib
from collections.abc import Sequence
from itertools import cycle

# Okabe and Ito's colours come first, as readers with a colour deficiency can tell them apart.
DISTINCT = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#8c564b", "#999933", "#444444"),
)
_POOLS = (
    *("water", "amide", "noe", "mt", "amine", "second_noe"),
    *("guanidine", "creatine", "phosphocreatine"),
)
"""The usual pools, in the order of their colours."""


def pool_colours(names: Sequence[str]) -> dict[str, str]:
    """Give the usual pools their own colours. Any other's follows from its name, if it is free."""
    colours = {
        name: DISTINCT[_POOLS.index(name.lower())] for name in names if name.lower() in _POOLS
    }
    for name in sorted(set(names) - set(colours)):
        first = 1 + zlib.crc32(name.encode()) % (len(DISTINCT) - 1)
        turn = DISTINCT[first:] + DISTINCT[:first]
        colours[name] = next((one for one in turn if one not in colours.values()), turn[0])
    return {name: colours[name] for name in names}


def colours_of(names: Sequence[str]) -> dict[str, str]:
    """Give each of some regions or groups a colour, in their order."""
    return dict(zip(names, cycle(DISTINCT)))
