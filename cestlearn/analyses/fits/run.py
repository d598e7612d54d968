"""Set the folders of `fit` or `predict` side by side, as for two pool tables or two methods."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cestlearn.analyses.fits.records import Agreement, agreements
from cestlearn.analyses.fits.report import (
    estimates_table,
    overview_sections,
    scan_sections,
    study_of,
)
from cestlearn.core.cautions import caution, collect_cautions, repeat_cautions
from cestlearn.core.errors import InputError, listed
from cestlearn.evaluation.study import ScanValues
from cestlearn.io.output_folders import MANIFEST, REPORT, Outcome, read_manifest, results_folder
from cestlearn.io.region_tables import REGIONS, Row, summary_rows, write_rows
from cestlearn.io.writers import STATUS_FILE, write_records
from cestlearn.pipeline.maps import Maps
from cestlearn.pipeline.stored_maps import load_maps, scan_folders
from cestlearn.report.methods.fits import comparison_methods
from cestlearn.report.page import Section, write_page
from cestlearn.settings.scans import Output

_SCANS_DRAWN = 4


def holds_maps(folder: Path) -> bool:
    """Tell whether `fit` or `predict` has written a folder, or it is one subject's of theirs."""
    root = folder if (folder / MANIFEST).is_file() else folder.resolve().parent
    if not ((folder / STATUS_FILE).is_file() or any(folder.glob(f"*/{STATUS_FILE}"))):
        return False
    return (root / MANIFEST).is_file() and read_manifest(root)["command"] in ("fit", "predict")


def run(folders: Sequence[Path], output: Output) -> Outcome:
    """Compare the maps in `folders`, and write regions.csv, agreement.csv and a report."""
    runs = {name: scan_folders(folder) for name, folder in _named(folders).items()}
    if all(len(scans) == 1 for scans in runs.values()):  # Such a scan is named after its file.
        runs = {name: {"": next(iter(scans.values()))} for name, scans in runs.items()}
    shared = [name for name in next(iter(runs.values())) if all(name in s for s in runs.values())]
    if not shared:
        raise InputError("the folders have no subject in common. Compare fits of the same scans.")

    rows: list[Row] = []
    agreeing: list[Agreement] = []
    values: dict[str, list[ScanValues]] = {name: [] for name in runs}
    details: list[Section] = []
    with (
        collect_cautions() as cautions,
        results_folder(output, "compare", {"runs": list(runs)}, cautions) as root,
    ):
        if left_out := sorted({name for scans in runs.values() for name in scans} - {*shared}):
            caution(f"Not every folder has {listed(left_out)}, so the comparison is without them.")
        for number, subject in enumerate(shared):
            fits = {name: load_maps(scans[subject]).time_points[0] for name, scans in runs.items()}
            first = next(iter(fits.values()))
            for name, maps in fits.items():
                repeat_cautions(type(c)(c.text, f"{name}, {maps.subject}") for c in maps.cautions)
                own = summary_rows(maps.region_summaries, maps.study_columns)
                rows += [{"run": name} | row | {"run": name} for row in own]
                values[name].append(ScanValues.of(maps))
                if maps is not first and _match(name, maps, first):
                    agreeing += agreements(name, maps, first)
            if number < _SCANS_DRAWN:
                details += (replace(one, folded=number > 0) for one in scan_sections(fits))
        write_rows(root / REGIONS, rows)
        write_records(root / "agreement.csv", Agreement, agreeing)
        title, study = f"Maps of {listed(list(runs))}", study_of(values)
        configs = {name: maps.config for name, maps in fits.items()}
        sections = overview_sections(study, configs, rows, agreeing, details)
        write_page(root / REPORT, title, cautions, [*sections, comparison_methods(fits)])
    return Outcome("Estimates over the mask", estimates_table(values), output.out / REPORT)


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """Name each folder by as few of its last parts as tell them apart."""
    if others := [str(folder) for folder in folders if not holds_maps(folder)]:
        raise InputError(
            f"{others[0]} holds no finished maps of fit or predict, unlike another folder. Compare "
            "maps with maps, and training runs with training runs."
        )
    paths = list(dict.fromkeys(folder.resolve() for folder in folders))
    if len(paths) < 2:
        raise InputError(f"{folders[0]} holds maps. Name a second folder to compare them with.")
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return {"/".join(path.parts[-depth:]): path for path in paths}


def _match(run: str, maps: Maps, first: Maps) -> bool:
    """Tell whether two fits lie on one grid, and caution if their regions are not the same."""
    ours, theirs = maps.grid, first.grid
    affines = [grid.placement.affine_mm for grid in (ours, theirs) if grid.placement]
    if ours.mask.shape != theirs.mask.shape or (
        affines and not np.allclose(affines[0], affines[-1], atol=1e-3)
    ):
        caution(f"{run} has {maps.subject} on another grid, so only its regions are compared.")
        return False
    shared = [name for name in maps.region_voxels if name in first.region_voxels]
    volumes = [
        {name: one.grid.to_volume(one.region_voxels[name], fill=False) for name in shared}
        for one in (maps, first)
    ]
    if differing := [name for name in shared if not volumes[0][name].equal(volumes[1][name])]:
        caution(
            f"{run} has other voxels in these regions of {maps.subject}: {', '.join(differing)}. "
            "Their values may differ for that reason alone."
        )
    return True
