"""`analysis=methods`: fitting methods side by side, on the same voxels and with the same solver."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cestlearn.analyses.methods.records import Example, Examples, Trial, method_tests
from cestlearn.analyses.methods.report import (
    comparison_sentences,
    summary_table,
    write_methods_report,
)
from cestlearn.analyses.shared import Page
from cestlearn.core import progress
from cestlearn.core.cautions import caution, cautions_about, collect_cautions
from cestlearn.core.errors import InputError
from cestlearn.core.map_names import amplitude_names
from cestlearn.core.scan import Scan, Spectra, regions_of
from cestlearn.evaluation import image_quality
from cestlearn.evaluation.paired_tests import PairedTest
from cestlearn.evaluation.quality import Quality
from cestlearn.experiments.datasets.base import ScanDataset, open_dataset
from cestlearn.experiments.scoring import run_folder
from cestlearn.experiments.targets import ideal_scan
from cestlearn.fitting.result import Fit
from cestlearn.io.output_folders import REPORT, Outcome
from cestlearn.io.writers import write_records
from cestlearn.physics.signal_model import SignalModel
from cestlearn.pipeline.conventional import (
    correct_and_fit,
    correct_scan,
    fit_corrected,
    method_of,
    normalise_scan,
    warm_up,
)
from cestlearn.pipeline.derived import difference_maps, difference_of, r_squared_against
from cestlearn.pipeline.pool_choice import PoolChoice
from cestlearn.pipeline.quality import assess, write_quality
from cestlearn.pipeline.screening import screen_scan
from cestlearn.report.methods.training import cohort_sentences
from cestlearn.settings.analyses import AFTER_PCA, MethodComparison
from cestlearn.settings.experiments import Train
from cestlearn.settings.scans import CONTRAST_PPM, FitSettings
from cestlearn.simulation.noise import add_noise


@dataclass(frozen=True, eq=False)
class _TimedMap:
    values: Tensor
    fit: Fit
    seconds: float
    r_squared: Tensor


_PCA_COMPONENTS = 11
"""As in Glang et al., unless `targets.pca` is set."""


def run(settings: Train, analysis: MethodComparison) -> Outcome:
    """Fit each subject by every method at every noise level, and write the tables and report."""
    pools, dataset = PoolChoice(settings.targets), open_dataset(settings.data, settings.seed)
    assert isinstance(dataset, ScanDataset)
    reading = dataset.reading
    plain = settings.targets.model_copy(update={"pca": None})
    denoised = plain.model_copy(update={"pca": settings.targets.pca or _PCA_COMPONENTS})
    variants: dict[str, FitSettings] = {
        name: denoised if name == AFTER_PCA else plain.model_copy(update={"method": name})
        for name in analysis.methods
    }
    warm_up(plain)
    trials: list[Trial] = []
    qualities: list[Quality] = []
    steps: list[list[str]] = []
    examples: Examples = {}
    regions: dict[str, list[str]] = {}
    with run_folder(settings) as (folder, cautions):
        for number, member in enumerate(progress.each(dataset.members, "Comparing", "subject")):
            with cautions_about(member.subject):
                scan, truth = dataset.scan(member, reading, plain.b1_ut)
                scan = screen_scan(scan, reading)
                levels, reference = normalise_scan(scan, reading), {}
                pools.choose(scan, levels)
                table = pools.table
                result = correct_and_fit(scan, levels, plain, table)
                fitted = result.with_residual
                steps.append([*scan.provenance.steps, *result.corrected.steps])
                qualities.append(assess(scan, levels, reading.m0_frames, fitted, table))
            if truth is not None:
                ideal, exact = ideal_scan(scan, truth, plain)
                reference = _maps(ideal, normalise_scan(ideal, reading), exact, table)
            regions[scan.subject] = list(_regions(scan))
            generator = np.random.default_rng([settings.seed, number])
            for kind, sd, noisy in _noise_levels(levels, analysis, generator):
                found = {name: _maps(scan, noisy, one, table) for name, one in variants.items()}
                trials += _measure(scan, (kind, sd), found, reference, analysis)
                if _is_better_example(scan, examples.get((kind, sd)), analysis):
                    shown = {"truth": reference, **found} if reference else found
                    maps = {m: {n: v.values for n, v in by.items()} for m, by in shown.items()}
                    lesion = _regions(scan).get(analysis.lesion)
                    examples[kind, sd] = Example(scan.subject, scan.grid, lesion, maps)
            progress.say(f"  {scan.subject}: {scan.grid.n_voxels} voxels")

        tests = method_tests(trials, baseline=analysis.methods[0])
        write_records(folder / "methods.csv", Trial, trials)
        write_records(folder / "paired_tests.csv", PairedTest, tests)
        _check_regions(regions, analysis)
        sentences = cohort_sentences(qualities, steps, reading.normalisation)
        sentences += comparison_sentences(pools.table, analysis, denoised.pca, bool(tests))
        page = Page("Fitting methods", settings.data.simulated, cautions, qualities, sentences)
        write_quality(folder, qualities)
        write_methods_report(folder / REPORT, page, trials, tests, examples)
    return Outcome(page.title, summary_table(trials), settings.out / REPORT)


def _regions(scan: Scan) -> dict[str, Tensor]:
    """Return a scan's regions by their names, and by their numbers too."""
    return regions_of(scan.labels, {}) | scan.regions


def _check_regions(regions: dict[str, list[str]], analysis: MethodComparison) -> None:
    labels = ", ".join(sorted({name for names in regions.values() for name in names}))
    if not labels:
        caution("There is no label map, so COV and CNR are missing. Add the table's labels column.")
        return
    for key, name in (("lesion", analysis.lesion), ("healthy", analysis.healthy)):
        lacking = [subject for subject, names in regions.items() if name not in names]
        if len(lacking) == len(regions):
            caution(f"No subject has the region '{name}'. Set analysis.{key} to one of: {labels}.")
        elif lacking:
            caution(
                f"The measures that need '{name}' leave out {', '.join(lacking)}, where that "
                "region is missing."
            )


def _is_better_example(scan: Scan, current: Example | None, analysis: MethodComparison) -> bool:
    return current is None or (current.lesion is None and analysis.lesion in _regions(scan))


def _noise_levels(
    levels: list[Spectra], analysis: MethodComparison, generator: np.random.Generator
) -> Iterator[tuple[str, float, list[Spectra]]]:
    """Add each noise to Z before the corrections, as the KALE paper does."""
    yield "none", 0.0, levels
    for kind in analysis.noise_kinds:
        for sd in analysis.added_noise:
            yield kind, sd, [replace(s, z=add_noise(s.z, sd, kind, generator)) for s in levels]


@collect_cautions(silent=True)  # The plain fit has raised those that concern the scan.
def _maps(
    scan: Scan, levels: Sequence[Spectra], targets: FitSettings, table: SignalModel
) -> dict[str, _TimedMap]:
    """Fit the amplitudes and the Lorentzian differences. Times leave out the corrections."""
    corrected = correct_scan(scan, levels, targets, table)
    start = time.perf_counter()
    result = fit_corrected(scan, corrected, targets, table)
    seconds = time.perf_counter() - start
    names = amplitude_names(table.target_names)
    explained = r_squared_against(result.fit, corrected.unsmoothed)
    maps = {name: _TimedMap(result.maps[name], result.fit, seconds, explained) for name in names}
    with suppress(InputError):  # Not every protocol has the offsets for it.
        start = time.perf_counter()
        difference = difference_of(result, scan, method_of(targets))
        differences = difference_maps(difference, CONTRAST_PPM)
        seconds = time.perf_counter() - start
        fit = difference.reference
        explained = r_squared_against(fit, corrected.unsmoothed)
        maps |= {name: _TimedMap(v, fit, seconds, explained) for name, v in differences.items()}
    return maps


def _measure(
    scan: Scan,
    noise: tuple[str, float],
    found: dict[str, dict[str, _TimedMap]],
    reference: dict[str, _TimedMap],
    analysis: MethodComparison,
) -> Iterator[Trial]:
    nowhere = torch.zeros(scan.grid.n_voxels, dtype=torch.bool)
    lesion, healthy = (_regions(scan).get(n, nowhere) for n in (analysis.lesion, analysis.healthy))
    for name in next(iter(found.values())):
        by_method = {method: maps[name] for method, maps in found.items() if name in maps}
        # A method must not look better for failing in the hard voxels.
        shared = torch.stack([entry.values.isfinite() for entry in by_method.values()]).all(dim=0)
        truth = reference[name].values if name in reference else torch.full(shared.shape, math.nan)
        for method, entry in by_method.items():
            values, fit = entry.values.masked_fill(~shared, math.nan), entry.fit
            yield Trial(
                scan.subject,
                *noise,
                method,
                name,
                seconds=entry.seconds,
                iterations=float(fit.iterations.cpu()[shared].float().mean()),
                r_squared=float(entry.r_squared[shared].mean()),
                n_clusters=None if fit.clusters is None else int(fit.clusters.max()),
                n_voxels=int(shared.sum()),
                nrmse=image_quality.map_nrmse(values, truth),
                contrast_kept=image_quality.contrast_kept(values, truth, lesion, healthy),
                contrast=float(values[lesion].nanmean() - values[healthy].nanmean()),
                cov=image_quality.coefficient_of_variation(values[healthy]),
                cnr=image_quality.contrast_to_noise(values[lesion], values[healthy]),
            )
