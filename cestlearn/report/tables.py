"""Tables of text for the terminal and the report. The first row is the header."""

from collections.abc import Sequence

import torch

from cestlearn.core.scan import ParameterMaps, headline_names, unit_of
from cestlearn.core.status import EXPLANATIONS, count_statuses
from cestlearn.core.tensors import quantiles_of
from cestlearn.evaluation.regions import RegionSummary
from cestlearn.plot.labels import format_number, short_name

Table = list[list[str]]


def format_share(share: float, digits: int = 0) -> str:
    """Write a share from 0 to 1 as a percentage, and NaN as "n/a"."""
    return format_number(share, f".{digits}%")


def median_table(subject: str, maps: ParameterMaps) -> Table:
    """Return one row with the count of voxels that have values, and the headline maps' medians."""
    names = headline_names(maps.names)
    medians = [f"{float(maps[name].nanmedian()):.4f}" for name in names]
    voxels = f"{int(maps.usable.sum())} of {len(maps.status)}"
    return [["subject", "voxels", *map(short_name, names)], [subject, voxels, *medians]]


def parameter_table(maps: ParameterMaps) -> Table:
    """Return each map's unit, median, and 5th and 95th percentile."""
    table = [["map", "unit", "median", "5th percentile", "95th percentile"]]
    for name in maps.names:
        quantiles = quantiles_of(maps[name], (0.5, 0.05, 0.95))
        table.append([name, unit_of(name), *(f"{value:.4g}" for value in quantiles)])
    return table


def region_means_table(summaries: Sequence[RegionSummary], names: Sequence[str]) -> Table:
    """Return a row for each region, with the mean ± standard deviation of each named map."""
    rows: dict[str, list[str]] = {}
    for entry in summaries:
        if entry.map in names:
            row = rows.setdefault(entry.region, [entry.region, str(entry.n_voxels)])
            row.append(f"{entry.mean:.4f} ± {entry.sd:.4f}")
    return [["region", "voxels", *map(short_name, names)], *rows.values()]


def status_table(status: torch.Tensor) -> Table:
    """Return how many voxels have each status code, and what the code means."""
    counts = count_statuses(status)
    rows = [[str(code.value), EXPLANATIONS[code], str(count)] for code, count in counts.items()]
    return [["status", "meaning", "voxels in the mask"], *rows]
