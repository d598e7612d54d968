"""The page that sets fits side by side."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import pandas as pd

from cestlearn.analyses.fits.records import Agreement
from cestlearn.core.study_columns import INDIVIDUAL
from cestlearn.evaluation.regions import WHOLE_MASK
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.evaluation.study import ScanValues, Study
from cestlearn.io.region_tables import Row
from cestlearn.plot.labels import format_number, short_name
from cestlearn.plot.regions import region_spectra
from cestlearn.plot.scan_mosaic import scan_mosaics, thumbnails_of
from cestlearn.report.page import Section
from cestlearn.report.pictures import Picture, embed
from cestlearn.report.study import study_sections
from cestlearn.report.tables import Table


def study_of(values: Mapping[str, Sequence[ScanValues]]) -> Study:
    """Return the scans of all folders as one study, in which each folder has its own groups."""
    scans = []
    for run, own in values.items():
        study = Study(own)
        for scan in own:
            group, time = study.place_of(scan)
            columns = {"group": f"{run}, {group}" if group else run}
            columns |= {INDIVIDUAL: study.individual_of(scan)}
            columns |= {study.time_column: time} if study.time_column else {}
            scans.append(replace(scan, subject=f"{run}, {scan.subject}", columns=columns))
    return Study(scans)


def overview_sections(
    study: Study,
    configs: Mapping[str, dict[str, Any]],
    rows: Sequence[Row],
    agreeing: Sequence[Agreement],
    details: Sequence[Section],
) -> list[Section]:
    """Return the whole page, with the `details` of single scans after the settings."""
    scatter = (
        "The mean ± standard deviation of the voxels in the whole mask, averaged over the scans. "
        "Fit methods differ here, and not in the estimates, which come from mean spectra. A model "
        "with more parameters always has a smaller residual."
    )
    agreement = (
        f"Each map against that of {next(iter(configs))}, voxel by voxel: Pearson's r, and in "
        "brackets the mean difference. These are medians over the scans in agreement.csv."
    )
    settings = _settings_table(configs)
    return [
        Section(
            "Settings that differ", "" if settings else "Only the input files may differ.", settings
        ),
        *details,
        *study_sections(study, (), has_files=False),
        Section("Voxels", scatter, _voxels_table(rows, [*study.quoted_names, "residual"])),
        Section("Agreement", agreement, _agreement_table(agreeing, study.quoted_names)),
    ]


def scan_sections(fits: Mapping[str, ScanMaps]) -> Iterator[Section]:
    """Yield one scan's maps and mean spectra, with a column for each folder."""
    first, images = next(iter(fits.values())), list[Picture]()
    names = list(dict.fromkeys(name for maps in fits.values() for name in maps.quoted_names))
    names += ["residual"] if any(maps.goodness for maps in fits.values()) else []
    thumbnails = {run: one for run, maps in fits.items() if (one := thumbnails_of(maps, names))}
    if thumbnails:
        images += map(embed, scan_mosaics(list(thumbnails.values()), list(thumbnails), names))
    whole = {run: maps.region_results.get(WHOLE_MASK) for run, maps in fits.items()}
    spectra = {run: one.spectrum for run, one in whole.items() if one and one.spectrum}
    if spectra:
        images.append(embed(region_spectra(spectra, max(200, 1000 // max(len(spectra), 2)))))
    text = "Each map has one colour scale. The spectra are the means over the whole mask."
    yield Section(f"Maps of {first.subject}", text, images=images)


def estimates_table(values: Mapping[str, Sequence[ScanValues]]) -> Table:
    """Return each folder's estimates in the whole mask, averaged over its scans."""
    names = list(dict.fromkeys(n for scans in values.values() for n in scans[0].quoted_names))
    table = [["folder", *map(short_name, names)]]
    for run, scans in values.items():
        each = [scan.regions.get(WHOLE_MASK, {}) for scan in scans]
        table.append([run, *(_mean(own[n].value for own in each if n in own) for n in names)])
    return table


def _mean(values: Iterable[Any]) -> str:
    return format_number(statistics.fmean(list(values) or [float("nan")]), ".4f")


def _settings_table(configs: Mapping[str, dict[str, Any]]) -> Table:
    """Return the settings in which the folders differ. A file has only its name there."""
    kept = [
        {k: v for k, v in one.items() if k not in ("subjects", "pool_table", "pool_tables")}
        for one in configs.values()
    ]
    table = []
    for key, cells in pd.json_normalize(kept, max_level=1).items():
        shown = [
            "custom" if isinstance(c, dict) else PurePath(str(c)).name for c in cells.fillna("none")
        ]
        if cells.astype(str).nunique(dropna=False) > 1:
            table.append([str(key).rpartition(".")[2], *shown])
    models = [one.get("pool_tables", one.get("pool_table")) for one in configs.values()]
    if any(model != models[0] for model in models) and not any(r[0] == "pools" for r in table):
        table.append(["pool table", *(f"table {1 + models.index(model)}" for model in models)])
    return [["setting", *configs], *table] if table else []


def _voxels_table(rows: Sequence[Row], names: Sequence[str]) -> Table:
    whole = [row for row in rows if row["region"] == WHOLE_MASK]
    table = [["folder", *map(short_name, names)]]
    for run in dict.fromkeys(row["run"] for row in whole):
        each = ([row for row in whole if (row["run"], row["map"]) == (run, name)] for name in names)
        cells = (
            " ± ".join(_mean(r[k] for r in own) for k in ("mean", "sd")) if own else "n/a"
            for own in each
        )
        table.append([str(run), *cells])
    return table


def _agreement_table(agreeing: Sequence[Agreement], names: Sequence[str]) -> Table:
    table = [["folder", *map(short_name, names)]]
    for run in dict.fromkeys(one.run for one in agreeing):
        table.append([run])
        for name in names:
            own = [one for one in agreeing if (one.run, one.map) == (run, name)]
            if not own:
                table[-1].append("n/a")
                continue
            correlation = format_number(statistics.median(one.correlation for one in own), ".2f")
            difference = statistics.median(one.mean_difference for one in own)
            table[-1].append(f"{correlation} ({difference:+.4f})")
    return table
