"""The simulated cohort, in memory for experiments and as files for `cestlearn simulate`."""

from dataclasses import dataclass

import numpy as np
import torch

from cestlearn.core import progress
from cestlearn.core.scan import B0_SHIFT, ParameterMaps, Scan
from cestlearn.core.status import blank_failed
from cestlearn.io.output_folders import Outcome, results_folder
from cestlearn.io.pool_files import load_pools
from cestlearn.io.writers import Cell, write_csv, write_maps, write_scan
from cestlearn.physics.pools import PoolTable
from cestlearn.pipeline.conventional import correct_and_fit, normalise_scan
from cestlearn.settings.data_sources import SimulatedData
from cestlearn.settings.scans import FitSettings, Output, Reading
from cestlearn.simulation.subjects import Truth, simulate_subject

_KINDS = ("healthy", "tumour", "stroke", "pool_lesions")


@dataclass(frozen=True)
class Recipe:
    """One member of the cohort. It does not depend on how many others there are."""

    kind: str
    """One of `_KINDS`."""
    number: int

    @property
    def subject(self) -> str:
        return f"{self.kind}_{self.number}"

    @property
    def role(self) -> str:
        return "train" if self.kind == "healthy" else "test"

    def simulate(self, data: SimulatedData, seed: int, b1_ut: float | None) -> tuple[Scan, Truth]:
        return simulate_subject(
            self.subject,
            np.random.default_rng([seed, _KINDS.index(self.kind), self.number]),
            shape=data.matrix,
            noise=data.noise,
            protocol=data.protocol,
            tumour=self.kind == "tumour",
            stroke_share=data.stroke_share * (self.kind == "stroke"),
            pool_lesions=self.kind == "pool_lesions",
            target_b1_ut=b1_ut,
        )


def recipes(data: SimulatedData) -> list[Recipe]:
    counts = (data.n_healthy, data.n_tumour, data.n_stroke, data.n_pool_lesions)
    groups = zip(_KINDS, counts, strict=True)
    return [Recipe(kind, number + 1) for kind, count in groups for number in range(count)]


def ideal_scan(scan: Scan, truth: Truth, targets: FitSettings) -> tuple[Scan, FitSettings]:
    """The noise-free scan, and the settings that make its fit the truth for every method."""
    plain = {"b0_correction": False, "pca": None, "resample_ppm": None, "method": "voxelwise"}
    ideal = Scan(scan.subject, scan.grid, (truth.ideal,), scan.fingerprint)
    return ideal, targets.model_copy(update=plain)


def truth_maps(
    scan: Scan, truth: Truth, reading: Reading, targets: FitSettings, table: PoolTable
) -> ParameterMaps:
    """The fit of the noise-free spectra at zero shift and the target B1, and the true shift."""
    ideal, uncorrected = ideal_scan(scan, truth, targets)
    fit = correct_and_fit(ideal, normalise_scan(ideal, reading), uncorrected, table).maps
    values = blank_failed(torch.column_stack([fit.values, truth.b0_shift_ppm]), fit.status)
    return ParameterMaps((*fit.names, B0_SHIFT), values, fit.status)


def run(data: SimulatedData, seed: int, pools: str, output: Output) -> Outcome:
    table = load_pools(pools)
    config = {"data": data.model_dump(mode="json"), "seed": seed, "pools": pools}
    rows: list[dict[str, Cell]] = []
    summary = [["subject", "role", "voxels"]]
    with results_folder(output, "simulate", config) as folder:
        for recipe in progress.each(recipes(data), "Simulating", "subject"):
            scan, truth = recipe.simulate(data, seed, b1_ut=None)
            rows += [{**row, "role": recipe.role} for row in write_scan(folder, scan)]
            maps = truth_maps(scan, truth, Reading(), FitSettings(pools=pools), table)
            write_maps(folder / scan.subject / "truth", maps, scan.grid)
            summary.append([scan.subject, recipe.role, str(scan.grid.n_voxels)])
        write_csv(folder / "subjects.csv", rows)
        regions = scan.label_names.items()
        write_csv(folder / "labels.csv", [{"label": n, "region": name} for n, name in regions])
    return Outcome("Simulated subjects", summary, [], output.out / "subjects.csv")
