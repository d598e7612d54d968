"""From what a sequence allows to the groups of inputs that a selection may choose from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cestlearn.core.errors import InputError
from cestlearn.core.input_patterns import InputPattern
from cestlearn.core.protocol import (
    B1_MAPS,
    OFFSET_TOLERANCE_PPM,
    Input,
    Protocol,
    describe,
    same_level,
)
from cestlearn.selection.goal import Goal


@dataclass(frozen=True)
class Constraints:
    """What a user demands of a selection: inputs to keep or leave out, and its B1 levels."""

    keep: Sequence[str] = ()
    leave_out: Sequence[str] = ()
    same_offsets: bool = False
    b1_ut: float | None = None
    keep_b1_maps: bool = False
    """Whether the B1 maps always stay. They take no CEST frames, so they cost a scan no time."""


def constrained_goal(
    protocol: Protocol, varies: Sequence[bool], weights: tuple[float, ...], rules: Constraints
) -> Goal:
    """Turn constraints into a goal, which offers no constant input unless one asks for it."""
    inputs = protocol.inputs
    allowed = set(range(len(inputs))) - _matching(inputs, rules.leave_out, "model.leave_out")
    levels = list(protocol.levels.items())
    if rules.b1_ut is not None:
        levels = [level for level in levels if same_level(level[0], rules.b1_ut)]
        if not levels:
            known = ", ".join(f"{b1:g} µT" for b1 in protocol.levels if b1 is not None)
            raise InputError(
                f"model.b1_ut is {rules.b1_ut:g}, but the protocol has {known or 'no levels'}."
            )
        allowed -= {c for level in protocol.levels.values() for c in level} - set(levels[0][1])
    groups: list[tuple[int, ...]] = [(column,) for column in sorted(allowed)]
    tied = rules.same_offsets and len(levels) > 1
    if tied:
        groups = [g for g in _by_offset([offsets for _, offsets in levels]) if allowed >= set(g)]

    maps = {column for column in allowed if inputs[column].kind in B1_MAPS}
    possible = maps.union(*groups)
    keep = {column for column in maps if varies[column] and (tied or rules.keep_b1_maps)}
    for text in rules.keep:
        named = _matching(inputs, [text], "model.keep")
        if not named & possible:
            raise InputError(
                f"model.keep has {text}, but another constraint rules out "
                f"{describe(inputs[min(named)])}. Drop one of them."
            )
        keep |= named & possible
    keep = keep.union(*(group for group in groups if keep & set(group)))
    free = tuple(g for g in groups if not keep & set(g) and any(varies[column] for column in g))
    if maps.issuperset(keep.union(*free)):
        raise InputError("the constraints leave no frame to choose. Leave out fewer inputs.")
    return Goal(weights, free, tuple(sorted(keep)), kept_suffice=bool(keep - maps))


def single_level_goals(protocol: Protocol, goal: Goal) -> list[Goal]:
    """Restrict the goal to each single B1 level that its constraints allow, if it has several."""
    levels = [set(offsets) for offsets in protocol.levels.values()]
    goals = []
    for level in levels:
        others = set().union(*levels) - level
        groups = tuple(group for group in goal.groups if others.isdisjoint(group))
        if others.isdisjoint(goal.keep) and 0 < len(groups) < len(goal.groups):
            goals.append(replace(goal, groups=groups))
    return goals


def _by_offset(levels: Sequence[dict[int, float]]) -> list[tuple[int, ...]]:
    """Group the columns of each offset that every B1 level has."""
    groups = []
    for offset in levels[0].values():
        nearest = [min((abs(w - offset), c) for c, w in level.items()) for level in levels]
        if max(nearest)[0] <= OFFSET_TOLERANCE_PPM:
            groups.append(tuple(column for _, column in nearest))
    return groups


def _matching(inputs: Sequence[Input], patterns: Sequence[str], key: str) -> set[int]:
    columns: set[int] = set()
    for text in patterns:
        pattern = InputPattern.parse(text)
        found = {column for column, entry in enumerate(inputs) if _matches(pattern, entry)}
        if not found:
            remedy = "Check the study's columns."
            if pattern.kind is None and (frames := [e for e in inputs if e.offset_ppm is not None]):
                nearest = min(frames, key=lambda e: abs((e.offset_ppm or 0) - pattern.low_ppm))
                remedy = (
                    f"The nearest is {describe(nearest)}. M0 frames are always kept, so do not "
                    "list them."
                )
            raise InputError(
                f"{key} has {text}, which is not one of the protocol's inputs. {remedy}"
            )
        columns |= found
    return columns


def _matches(pattern: InputPattern, entry: Input) -> bool:
    if pattern.kind is not None or entry.offset_ppm is None:
        return pattern.kind == entry.kind
    outside = max(pattern.low_ppm - entry.offset_ppm, entry.offset_ppm - pattern.high_ppm)
    at_level = pattern.b1_ut is None or same_level(entry.b1_ut, pattern.b1_ut)
    return outside <= OFFSET_TOLERANCE_PPM and at_level
