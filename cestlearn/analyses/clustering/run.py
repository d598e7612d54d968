"""`analysis=clustering`: what K, R_S and R_N cost in time, and give in fidelity."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import asdict, replace

from cestlearn.analyses.clustering.records import ClusteringTrial
from cestlearn.analyses.clustering.report import (
    sweep_sentences,
    sweep_table,
    write_clustering_report,
)
from cestlearn.analyses.shared import Page
from cestlearn.core import progress
from cestlearn.core.cautions import cautions_about
from cestlearn.core.errors import about
from cestlearn.core.scan import Scan, Spectra
from cestlearn.evaluation.image_quality import psnr, ssim
from cestlearn.evaluation.quality import Quality
from cestlearn.experiments.datasets.base import ScanDataset, open_dataset
from cestlearn.experiments.scoring import run_folder
from cestlearn.fitting.contrasts import WATER_REFERENCE, lorentzian_difference
from cestlearn.fitting.input_checks import included
from cestlearn.io.output_folders import REPORT, Outcome
from cestlearn.io.writers import write_csv
from cestlearn.pipeline.conventional import (
    available_device,
    correct_scan,
    method_of,
    normalise_scan,
    warm_up,
)
from cestlearn.pipeline.quality import assess, write_quality
from cestlearn.pipeline.screening import screen_scan
from cestlearn.report.methods.training import cohort_sentences
from cestlearn.settings.analyses import ClusteringSweep
from cestlearn.settings.experiments import Train
from cestlearn.settings.scans import FitSettings


def run(settings: Train, analysis: ClusteringSweep) -> Outcome:
    """Fit each subject at every K, R_S and R_N, and write `clustering.csv` and the report."""
    dataset = open_dataset(settings.data, settings.seed)
    assert isinstance(dataset, ScanDataset)
    targets = settings.targets.model_copy(update={"pca": None, "method": "kale_groupwise"})
    water = replace(WATER_REFERENCE, exclude_ppm=())  # Resampling may use every frame.
    warm_up(targets)
    trials: list[ClusteringTrial] = []
    qualities: list[Quality] = []
    steps: list[list[str]] = []
    with run_folder(settings) as (folder, cautions):
        for member in progress.each(dataset.members, "Sweeping the clustering", "subject"):
            with cautions_about(member.subject):
                scan, _ = dataset.scan(member, dataset.reading, targets.b1_ut)
                scan = screen_scan(scan, dataset.reading)
                levels = normalise_scan(scan, dataset.reading)
                qualities.append(assess(scan, levels, dataset.reading.m0_frames))
                corrected = correct_scan(scan, levels, targets, water)
                spectra = corrected.spectra
                steps.append([*scan.provenance.steps, *corrected.steps])
            with about(scan.series[0].source):
                trials += (_trial(scan, spectra, *point) for point in _points(targets, analysis))
            progress.say(f"  {scan.subject}: {scan.grid.n_voxels} voxels")
        write_csv(folder / "clustering.csv", map(asdict, trials))
        methods = cohort_sentences(qualities, steps, dataset.reading.normalisation)
        methods += sweep_sentences(analysis)
        page = Page("KALE's clustering", settings.data.simulated, cautions, qualities, methods)
        write_quality(folder, qualities)
        write_clustering_report(folder / REPORT, page, trials)
    table = sweep_table(trials, "k") + sweep_table(trials, "ratios")[1:]
    return Outcome(page.title, table, settings.out / REPORT)


def _points(targets: FitSettings, analysis: ClusteringSweep) -> Iterator[tuple[str, FitSettings]]:
    """Yield K by itself, then R_S against R_N. What is not swept comes from `targets`."""
    for k in analysis.k:
        yield "k", targets.model_copy(update={"k": k})
    for r_s, r_n in itertools.product(analysis.r_s, analysis.r_n):
        yield "ratios", targets.model_copy(update={"r_s": r_s, "r_n": r_n})


def _trial(scan: Scan, spectra: Spectra, sweep: str, targets: FitSettings) -> ClusteringTrial:
    """Compare the groupwise water fit with the data at its offsets, as the KALE paper does."""
    z, method = spectra.z.to(available_device(targets.device)), method_of(targets)
    start = time.perf_counter()
    fit = lorentzian_difference(z, spectra.offsets_ppm, method, scan.grid.mask).reference
    assert fit.clusters is not None
    n_clusters, seconds = int(fit.clusters.max()), time.perf_counter() - start
    used = included(spectra.offsets_ppm, WATER_REFERENCE)
    fitted, data = fit.fitted.cpu()[:, used], spectra.z[:, used].cpu()
    fidelity = float(ssim(fitted, data, scan.grid).nanmean()), psnr(fitted, data)
    setting = (targets.k, targets.r_s, targets.r_n)
    return ClusteringTrial(scan.subject, sweep, *setting, n_clusters, seconds, *fidelity)
