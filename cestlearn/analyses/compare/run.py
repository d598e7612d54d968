"""`analysis=compare`: linear and neural models on the same folds and targets."""

import time

from cestlearn.analyses.compare.records import BASELINE, Robustness, Timing, model_tests
from cestlearn.analyses.compare.report import (
    ModelComparisonReport,
    summary_table,
    write_compare_report,
)
from cestlearn.analyses.compare.robustness import disturbed_errors
from cestlearn.core import progress
from cestlearn.core.scan import headline_names
from cestlearn.evaluation.cautions import lost_contrast_cautions, trust_cautions, unlearned_cautions
from cestlearn.evaluation.paired_tests import PairedTest
from cestlearn.experiments.folds import (
    Fold,
    blind_fold_cautions,
    fold_cautions,
    held_out_comparisons,
    held_out_responses,
    scored_folds,
)
from cestlearn.experiments.learning import Trained, check_trainer, save_trained, train_models
from cestlearn.experiments.lesion_regions import lesion_contrasts
from cestlearn.experiments.parts import sample
from cestlearn.experiments.scoring import Models, write_lesion_tables, write_maps_and_metrics
from cestlearn.experiments.study import load_study
from cestlearn.io.model_files import MODELS
from cestlearn.io.output_folders import REPORT, Outcome, results_folder
from cestlearn.io.writers import write_records
from cestlearn.pipeline.quality import write_quality
from cestlearn.settings.analyses import ModelComparison
from cestlearn.settings.experiments import Train

_TIMED_VOXELS = 100_000


def run(settings: Train, analysis: ModelComparison) -> Outcome:
    """Train every model in every fold, and write the models, maps, tables and report."""
    check_trainer(settings)
    with results_folder(settings, "analysis", settings.model_dump(mode="json")) as folder:
        study = load_study(settings)
        card, folds = study.card, scored_folds(study, settings)
        names = headline_names(card.target_names)
        trained: list[tuple[Fold, Models]] = []
        timings: list[Timing] = []
        robustness: list[Robustness] = []
        for fold in progress.each(folds, "Training every model", "fold"):
            done = train_models(
                fold, {BASELINE: settings.baseline} | settings.models, settings, card, trained
            )
            models = {label: one.model for label, one in done.items()}
            trained.append((fold, models))
            timings += [_timing(label, one, fold) for label, one in done.items()]
            robustness += disturbed_errors(fold, models, card, analysis, settings.seed)
            progress.say(f"  {fold.description}: {sum(one.seconds for one in done.values()):.0f} s")
        for label, one in done.items():
            save_trained(folder / MODELS / f"{label}.safetensors", one, label, fold, card)

        comparisons = held_out_comparisons(trained)
        scores = write_maps_and_metrics(folder, comparisons, names)
        cautions = study.cautions + fold_cautions(folds) + unlearned_cautions(scores, names)
        cautions += trust_cautions(scores, names)
        for label, one in done.items():
            blind = one.cautions(fold, card) + blind_fold_cautions(trained, label)
            cautions += [f"{label}: {caution}" for caution in blind]
        contrasts = lesion_contrasts(analysis, comparisons)
        cautions += lost_contrast_cautions(contrasts)
        report = ModelComparisonReport(
            card=card,
            comparisons=comparisons,
            scores=scores,
            timings=timings,
            robustness=robustness,
            responses=held_out_responses(trained),
            contrasts=contrasts,
            differences=model_tests(scores, names),
            steps=study.subjects[0].steps,
            cautions=cautions,
            qualities=study.qualities,
        )
        write_quality(folder, study.qualities)
        write_records(folder / "timing.csv", Timing, timings)
        write_records(folder / "robustness.csv", Robustness, robustness)
        write_lesion_tables(folder, report.responses, contrasts)
        write_records(folder / "paired_tests.csv", PairedTest, report.differences)
        progress.say("Drawing the report")
        write_compare_report(folder / REPORT, report)
    return Outcome(
        report.title, summary_table(report), cautions, settings.out / REPORT, report.notes
    )


def _timing(label: str, trained: Trained, fold: Fold) -> Timing:
    model = trained.model
    x = sample(fold.parts, _TIMED_VOXELS // 10)[0][:, model.inputs]
    x = x.repeat(-(-_TIMED_VOXELS // len(x)), 1)[:_TIMED_VOXELS]
    started = time.perf_counter()
    model.predict(x)
    seconds = time.perf_counter() - started
    return Timing(label, fold.name or "final", len(model.inputs), trained.seconds, seconds)
