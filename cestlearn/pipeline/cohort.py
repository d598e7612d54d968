"""What the subjects of one table must share, and what they must not."""

from collections import Counter
from collections.abc import Sequence

from cestlearn.core.errors import InputError, listed
from cestlearn.core.protocol import same_level
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.sources import Source, split_source

_Levels = tuple[float | None, ...]


def check_no_twins(subjects: Sequence[SubjectFiles]) -> None:
    """Refuse one scan under two names. Two animals in one image have masks of their own."""
    names: dict[object, str] = {}
    for files in subjects:
        for series in files.series:
            scan = (_identity(series.images), series.repeats, _identity(files.mask))
            if (first := names.setdefault(scan, files.subject)) != files.subject:
                raise InputError(
                    f"the subjects '{first}' and '{files.subject}' have the same images, "
                    f"{series.images}. Check their rows in the table."
                )


def _identity(source: Source | None) -> object:
    """Return what is equal for all paths that lead to one file."""
    if not isinstance(source, str):
        return source
    path, part = split_source(source)
    return path.resolve(), part


class CohortLevels:
    """The B1 levels of a table's subjects. Amplitudes grow with B1, so all must have the same.

    They are those that most subjects state in the table, or else those of the first scan.
    `target_ut` is the B1 to which several levels are corrected, if the user has chosen one.
    """

    def __init__(self, subjects: Sequence[SubjectFiles], target_ut: float | None):
        self._target_ut = target_ut
        stated = [self._effective([s.b1_ut for s in files.series]) for files in subjects]
        counts = Counter(levels for levels in stated if all(levels))
        self._levels = max(counts, key=counts.__getitem__, default=None)

    def check(self, levels_ut: Sequence[float | None]) -> None:
        """Refuse a scan's levels if they are not the cohort's. An unknown B1 counts as any one."""
        own = self._effective(levels_ut)
        if self._levels is None:
            self._levels = own if all(own) else None
        elif len(own) != len(self._levels) or (
            all(own) and not all(map(same_level, own, self._levels))
        ):
            raise InputError(
                f"it has {_described(own)}, and the other subjects have "
                f"{_described(self._levels)}, so their maps cannot be compared. Check its rows, "
                "or give it a table of its own. Scans with several levels can share a "
                "`target_b1_ut`."
            )

    def _effective(self, levels_ut: Sequence[float | None]) -> _Levels:
        if self._target_ut and len(levels_ut) > 1:
            return (self._target_ut,)
        return tuple(sorted(levels_ut, key=lambda level: level or 0))


def _described(levels: _Levels) -> str:
    if not all(levels):
        return "one B1 level"
    return f"a B1 of {listed([f'{level:g}' for level in levels])} µT"
