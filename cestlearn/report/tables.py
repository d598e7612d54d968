"""Tables of text for the terminal and the report. The first row is the header."""

import math
from collections.abc import Callable, Sequence

import torch

from cestlearn.core.map_names import B0_SHIFT, unit_of
from cestlearn.core.scan import ParameterMaps
from cestlearn.core.status import EXPLANATIONS, count_statuses
from cestlearn.core.tensors import quantiles_of
from cestlearn.evaluation.scan_maps import EXCHANGE, ScanMaps
from cestlearn.plot.labels import format_number, short_name

Table = list[list[str]]


def format_share(share: float, digits: int = 0) -> str:
    """Write a share from 0 to 1 as a percentage, and NaN as "n/a"."""
    return format_number(share, f".{digits}%")


def format_value(value: float, name: str) -> str:
    """Write a map's value with four decimals, or three digits if it is a fraction or a rate."""
    if not name.endswith(EXCHANGE):
        return format_number(value, ".4f")
    return "not determined" if math.isnan(value) else f"{float(f'{value:.3g}'):g}"


def median_table(scan: ScanMaps) -> Table:
    """Return one row with the count of voxels that have values, and the headline maps' medians."""
    asymmetries = (name for name in scan.by_name if name.startswith("mtr_asym"))
    maps, shown = scan.parameters, list(dict.fromkeys([*scan.headline_names, *asymmetries]))
    medians = [format_value(quantiles_of(scan.by_name[name], [0.5])[0], name) for name in shown]
    voxels = f"{int(maps.usable.sum())} of {len(maps.status)}"
    return [["subject", "voxels", *map(short_name, shown)], [scan.subject, voxels, *medians]]


def joined_rows(tables: Sequence[Table]) -> Table:
    """Join tables of one row each by the names of their columns, with n/a where one lacks it."""
    rows = [dict(zip(*table, strict=True)) for table in tables]
    header = list(dict.fromkeys(name for row in rows for name in row))
    return [header, *([row.get(name, "n/a") for name in header] for row in rows)]


def parameter_table(maps: ParameterMaps, unit: Callable[[str], str] = unit_of) -> Table:
    """Return each map's unit, median, and 5th and 95th percentile."""
    table = [["map", "unit", "median", "5th percentile", "95th percentile"]]
    for name in maps.names:
        quantiles = quantiles_of(maps[name], (0.5, 0.05, 0.95))
        cells = (format_number(value, ".4g") for value in quantiles)
        table.append([name, unit_of(name) if name == B0_SHIFT else unit(name), *cells])
    return table


def status_table(status: torch.Tensor) -> Table:
    """Return how many voxels have each status code, and what the code means."""
    counts = count_statuses(status)
    rows = [[str(code.value), EXPLANATIONS[code], str(count)] for code, count in counts.items()]
    return [["status", "meaning", "voxels in the mask"], *rows]
