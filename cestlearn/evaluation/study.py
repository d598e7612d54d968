"""A study's region values by group and time, with confidence intervals over its subjects."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import scipy

from cestlearn.core.study_columns import INDIVIDUAL, REPEAT, individual_columns, time_columns
from cestlearn.evaluation.region_pairs import describes_tissue, region_differences
from cestlearn.evaluation.regions import Estimate

if TYPE_CHECKING:
    from cestlearn.evaluation.scan_maps import ScanMaps

CONFIDENCE = 0.95
_GROUP = re.compile(r"(?<![a-z])(group|cohort|arm|treatment|condition|diagnosis|genotype)(?![a-z])")
_MAX_GROUPS = 10


@dataclass(frozen=True, eq=False)
class ScanValues:
    """What a study keeps of one scan."""

    subject: str
    columns: Mapping[str, str]
    """Its cells in the subjects table's own columns."""
    regions: Mapping[str, Mapping[str, Estimate]]
    """The estimates by region, and then by map."""
    differences: Mapping[str, Mapping[str, Estimate]]
    """The same for each region minus its other side."""
    quoted_names: Sequence[str] = ()
    predicted: bool = False
    has_pools: bool = True

    @classmethod
    def of(cls, maps: "ScanMaps") -> Self:
        """Take the values from a scan's maps."""
        regions = {name: result.estimates for name, result in maps.region_results.items()}
        differences: dict[str, dict[str, Estimate]] = {}
        for row in region_differences(maps.subject, maps.region_results):
            estimate = Estimate(row.difference, row.difference_se)
            differences.setdefault(row.name, {})[row.map] = estimate
        names, predicted = maps.quoted_names, maps.pools is None
        has_pools = any(name.endswith("_amplitude") for name in names)
        columns = maps.study_columns
        return cls(maps.subject, columns, regions, differences, names, predicted, has_pools)


@dataclass(frozen=True)
class GroupMean:
    """A row of `groups.csv`: the mean of the subjects' estimates, with Student's 95% interval."""

    group: str
    time: str
    region: str
    map: str
    n_subjects: int
    mean: float
    sd: float
    ci_low: float
    ci_high: float


Cell = tuple[str, str, str, str]
"""A group, a time, a region and a map."""


class Study:
    """Scans, arranged by what their table's own columns say.

    Each subject counts once in a group at a time, however many scans it has there.
    """

    def __init__(self, scans: Sequence[ScanValues]):
        self.scans = scans
        names = list(dict.fromkeys(name for scan in scans for name in scan.columns))
        varying = [name for name in names if len(self._values(name)) > 1]
        times = [*time_columns(varying), *(name for name in varying if name == REPEAT)]
        self.time_column = next((n for n in times if self._is_time(n)), None)
        whose = sorted(individual_columns(names), key=lambda name: name == INDIVIDUAL)
        self.individual_column = next(iter(whose), None)
        others = [name for name in names if name not in (*times, *whose)]
        named = sorted(
            filter(lambda n: _GROUP.search(n.lower()), others), key=lambda n: n.lower() != "group"
        )
        self.group_column = next(iter(named), None) or next(filter(self._is_group, others), None)
        self.groups, self.times = self._values(self.group_column), self._values(self.time_column)
        if (places := numbers_of(self.times)) is not None:
            self.times = [time for _, time in sorted(zip(places, self.times, strict=True))]
        self.regions = list(dict.fromkeys(name for scan in scans for name in scan.regions))
        self.pairs = list(dict.fromkeys(name for scan in scans for name in scan.differences))
        self.quoted_names = list(dict.fromkeys(name for s in scans for name in s.quoted_names))

    def individual_of(self, scan: ScanValues) -> str:
        """Return the person or animal that a scan is of."""
        own = scan.columns.get(self.individual_column or "")
        return own or scan.columns.get(INDIVIDUAL, scan.subject)

    def place_of(self, scan: ScanValues) -> tuple[str, str]:
        """Return a scan's group and time. Each is empty if the study has no such column."""
        return self._cell(scan, self.group_column), self._cell(scan, self.time_column)

    def rank_of(self, scan: ScanValues) -> tuple[int, int, int]:
        """Return a key that sorts scans by group, then by individual, and then by time."""
        (group, time), whose = self.place_of(scan), list(map(self.individual_of, self.scans))
        return (
            self.groups.index(group),
            whose.index(self.individual_of(scan)),
            self.times.index(time),
        )

    @cached_property
    def cells(self) -> dict[Cell, dict[str, Estimate]]:
        """The finite estimate of each individual, by group, time, region and map."""
        found: dict[Cell, dict[str, list[Estimate]]] = {}
        for scan in self.scans:
            group, time = self.place_of(scan)
            for region, estimates in {**scan.regions, **scan.differences}.items():
                for name, estimate in estimates.items():
                    if describes_tissue(name) and math.isfinite(estimate.value):
                        cell = found.setdefault((group, time, region, name), {})
                        cell.setdefault(self.individual_of(scan), []).append(estimate)
        ordered = sorted(found, key=lambda c: (self.groups.index(c[0]), self.times.index(c[1])))
        return {cell: {who: _averaged(own) for who, own in found[cell].items()} for cell in ordered}

    def mean_of(self, cell: Cell) -> GroupMean:
        """Return a cell's mean. With one subject it has no interval, and with none no value."""
        values = [estimate.value for estimate in self.cells.get(cell, {}).values()]
        count, mean = len(values), statistics.fmean(values) if values else math.nan
        sd = statistics.stdev(values) if count > 1 else math.nan
        t = scipy.special.stdtrit(count - 1, (1 + CONFIDENCE) / 2) if count > 1 else math.nan
        half = float(t) * sd / math.sqrt(max(count, 1))
        return GroupMean(*cell, count, mean, sd, mean - half, mean + half)

    @property
    def means(self) -> list[GroupMean]:
        """The rows of `groups.csv`."""
        return list(map(self.mean_of, self.cells))

    @property
    def has_replicates(self) -> bool:
        """Whether any group has two subjects at one time, and so an interval."""
        return any(len(cell) > 1 for cell in self.cells.values())

    def _cell(self, scan: ScanValues, column: str | None) -> str:
        return "" if column is None else scan.columns.get(column, "n/a")

    def _values(self, column: str | None) -> list[str]:
        return list(dict.fromkeys(self._cell(scan, column) for scan in self.scans))

    def _is_time(self, column: str) -> bool:
        """A column of clock times or dates, in which no two scans agree, orders nothing."""
        values = self._values(column)
        whose = {
            scan.columns.get(n) for scan in self.scans for n in individual_columns(scan.columns)
        }
        return len(values) < len(self.scans) or len(whose) == 1 or numbers_of(values) is not None

    def _is_group(self, column: str) -> bool:
        """Tell whether a column holds a few words, each for two scans or more."""
        cells = [scan.columns.get(column) for scan in self.scans]
        few = 1 < len(set(cells)) <= _MAX_GROUPS and all(cells.count(cell) > 1 for cell in cells)
        return few and None not in cells and numbers_of(self._values(column)) is None


def numbers_of(cells: Sequence[str]) -> list[float] | None:
    """Return the cells as numbers, or None unless all are. A decimal comma is understood."""
    with suppress(ValueError):
        numbers = [float(cell.replace(",", ".")) for cell in cells]
        if all(map(math.isfinite, numbers)):
            return numbers
    return None


def _averaged(estimates: Sequence[Estimate]) -> Estimate:
    value = statistics.fmean(one.value for one in estimates)
    se = math.hypot(*(one.se for one in estimates)) / len(estimates)
    detections = {one.detected for one in estimates}
    return Estimate(value, se, "yes" if "yes" in detections else estimates[0].detected)
