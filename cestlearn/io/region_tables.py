"""`regions.csv` and `region_spectra.csv`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cestlearn.core.errors import InputError
from cestlearn.evaluation.regions import Curves, RegionResult, RegionSpectrum, RegionSummary
from cestlearn.io.writers import Cell, write_csv

if TYPE_CHECKING:
    from pandas import DataFrame

REGIONS, REGION_SPECTRA = "regions.csv", "region_spectra.csv"
Row = dict[str, Cell]
_SUMMARY_COLUMNS = [field.name for field in fields(RegionSummary)]
_SPECTRUM_COLUMNS = ("subject", "region", "offset_ppm", "mean", "sd", "fit")
_POOL = "pool_"
"""It precedes the name of a pool that is called like another column."""


def summary_rows(records: Iterable[Any], columns: Mapping[str, str]) -> list[Row]:
    """Return a row for each of a scan's dataclasses, followed by the subjects table's `columns`."""
    return [
        row | {f"table_{name}" if name in row else name: cell for name, cell in columns.items()}
        for row in map(vars, records)
    ]


def spectrum_rows(subject: str, results: Mapping[str, RegionResult]) -> Iterator[Row]:
    """Yield a scan's rows of `region_spectra.csv`."""
    for region, result in results.items():
        if spectrum := result.spectrum:
            curves = spectrum.curves
            numbers = (curves.offsets_ppm, spectrum.mean, spectrum.sd, curves.fit)
            columns = dict(zip(_SPECTRUM_COLUMNS[2:], numbers, strict=True))
            columns |= {_pool_column(pool): part for pool, part in curves.pools.items()}
            for cells in zip(*(column.tolist() for column in columns.values()), strict=True):
                yield {"subject": subject, "region": region} | dict(
                    zip(columns, cells, strict=True)
                )


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    """Write rows, if there are any, with an empty cell wherever one lacks a column."""
    if rows:
        write_csv(path, rows, list(dict.fromkeys(name for row in rows for name in row)))


def read_summaries(path: Path, subject: str) -> list[RegionSummary]:
    """Read a subject's rows of `regions.csv`. An old table has no estimates, which are then NaN."""
    table = _read(path, subject, _SUMMARY_COLUMNS[: _SUMMARY_COLUMNS.index("estimate")])
    rows: Any = table[[name for name in _SUMMARY_COLUMNS if name in table]].to_dict("records")
    for row in rows:
        row["detected"] = row["detected"] if row.get("detected") in ("yes", "no") else None
    return [RegionSummary(**row) for row in rows]


def read_spectra(path: Path, subject: str, pools: Sequence[str]) -> dict[str, RegionSpectrum]:
    """Read a subject's rows of `region_spectra.csv`, by region."""
    found = {}
    for region, rows in _read(path, subject, _SPECTRUM_COLUMNS).groupby("region", sort=False):
        offsets, mean, sd, fit = (rows[n].to_numpy(float, copy=True) for n in _SPECTRUM_COLUMNS[2:])
        parts = {p: rows[_pool_column(p)].to_numpy(float) for p in pools if _pool_column(p) in rows}
        curves = Curves(offsets, fit, parts)
        found[str(region)] = RegionSpectrum(mean, sd, curves, curves)
    return found


def _pool_column(pool: str) -> str:
    return _POOL + pool if pool in _SPECTRUM_COLUMNS else pool


def _read(path: Path, subject: str, required: Sequence[str]) -> "DataFrame":
    """Return one subject's rows."""
    found = path.stat()
    table = _whole_table(path, (found.st_ino, found.st_size, found.st_mtime_ns))
    if missing := [name for name in required if name not in table]:
        raise InputError(f"{path} has lost its column '{missing[0]}'. Fit the scan again.")
    return table[table["subject"] == subject]


@lru_cache(maxsize=8)
def _whole_table(path: Path, stamp: object) -> "DataFrame":
    """Read a table once for all of a cohort's subjects, and again if its `stamp` changes."""
    from cestlearn.io.dataframes import read_table  # pandas would slow the start of `fit`.

    return read_table(path)
