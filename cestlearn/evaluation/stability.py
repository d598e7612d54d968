"""How much the selections of different folds agree."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from cestlearn.core.protocol import Protocol


@dataclass(frozen=True)
class Stability:
    """How many inputs the selections of different folds have in common."""

    n_in_all: int
    """The inputs that every fold retains."""
    shared: float
    """The mean share of one fold's inputs that another fold retains too."""
    shared_or_adjacent: float
    """The same, when the next offset at the same B1 level counts as well."""
    by_chance: float
    """What `shared` would be for inputs drawn at random from the whole protocol."""


def stability(protocol: Protocol, selections: Sequence[Sequence[int]]) -> Stability:
    """Measure the agreement of two or more selections, each a list of the protocol's inputs."""
    near = {column: {column} for column in range(len(protocol.inputs))}
    for offsets in protocol.levels.values():
        order = sorted(offsets, key=offsets.__getitem__)
        near |= {column: set(order[max(i - 1, 0) : i + 2]) for i, column in enumerate(order)}
    sets = [set(selection) for selection in selections]
    pairs = list(permutations(sets, 2))
    return Stability(
        len(set.intersection(*sets)),
        statistics.fmean(len(a & b) / len(a) for a, b in pairs),
        statistics.fmean(sum(bool(near[i] & b) for i in a) / len(a) for a, b in pairs),
        statistics.fmean(map(len, sets)) / len(protocol.inputs),
    )
