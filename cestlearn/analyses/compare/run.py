"""`analysis=compare`: linear and neural models on the same folds and targets."""

import time

from cestlearn.analyses.compare.records import BASELINE, Robustness, Timing, model_tests
from cestlearn.analyses.compare.report import (
    ModelComparisonReport,
    summary_table,
    write_compare_report,
)
from cestlearn.analyses.compare.robustness import disturbed_errors
from cestlearn.analyses.shared import Page, study_sentences
from cestlearn.core import progress
from cestlearn.core.cautions import cautions_about
from cestlearn.core.map_names import headline_names
from cestlearn.evaluation.cautions import check_contrasts, check_scores
from cestlearn.evaluation.paired_tests import PairedTest
from cestlearn.experiments.folds import (
    Fold,
    check_blind_folds,
    check_folds,
    held_out_comparisons,
    held_out_responses,
    scored_folds,
)
from cestlearn.experiments.learners.task import Trained
from cestlearn.experiments.learning import (
    check_blindness,
    check_trainer,
    save_trained,
    train_models,
)
from cestlearn.experiments.lesion_regions import lesion_contrasts
from cestlearn.experiments.parts import sample
from cestlearn.experiments.scoring import (
    Models,
    run_folder,
    write_lesion_tables,
    write_maps_and_metrics,
)
from cestlearn.experiments.study import study_of
from cestlearn.io.model_files import MODELS
from cestlearn.io.output_folders import REPORT, Outcome
from cestlearn.io.writers import write_records
from cestlearn.pipeline.quality import write_quality
from cestlearn.report.methods.training import learner_sentences
from cestlearn.settings.analyses import ModelComparison
from cestlearn.settings.experiments import Train

_TIMED_VOXELS = 100_000
_PAIRED = (
    "Each model was compared with the linear one by a paired t-test over subjects, whose p value "
    "is too small where the folds share training subjects."
)


def run(settings: Train, analysis: ModelComparison) -> Outcome:
    """Train every model in every fold, and write the models, maps, tables and report."""
    learners = {BASELINE: settings.baseline} | settings.models
    check_trainer(settings.trainer, learners)
    with run_folder(settings) as (folder, cautions):
        study = study_of(settings)
        card, folds = study.card, scored_folds(study, settings.split)
        names = headline_names(card.target_names)
        trained: list[tuple[Fold, Models]] = []
        timings: list[Timing] = []
        robustness: list[Robustness] = []
        for fold in progress.each(folds, "Training every model", "fold"):
            done = train_models(study, fold, learners, settings.trainer, trained)
            models = {label: one.model for label, one in done.items()}
            trained.append((fold, models))
            timings += [_timing(label, one, fold) for label, one in done.items()]
            robustness += disturbed_errors(fold, models, card, analysis, settings.seed)
            progress.say(f"  {fold.description}: {sum(one.seconds for one in done.values()):.0f} s")
        for label, one in done.items():
            save_trained(folder / MODELS / f"{label}.safetensors", one, label, fold, card)

        comparisons = held_out_comparisons(trained)
        scores = write_maps_and_metrics(folder, comparisons, names)
        check_folds(folds)
        check_scores(scores, names)
        for label, one in done.items():
            with cautions_about(label):
                check_blindness(one, fold, card)
                check_blind_folds(trained, label)
        check_contrasts(contrasts := lesion_contrasts(analysis, comparisons))
        responses = held_out_responses(trained)
        differences = model_tests(scores, names)
        report = ModelComparisonReport(
            card, comparisons, scores, responses, contrasts, timings, robustness, differences
        )
        sizes = {label: len(one.model.inputs) for label, one in done.items()}
        sentences = study_sentences(
            study, folds, learner_sentences(card, learners, sizes, settings.trainer)
        )
        sentences += [_PAIRED] if differences else []
        page = Page("Linear or neural", card.simulated, cautions, study.qualities, sentences)
        write_quality(folder, study.qualities)
        write_records(folder / "timing.csv", Timing, timings)
        write_records(folder / "robustness.csv", Robustness, robustness)
        write_lesion_tables(folder, responses, contrasts)
        write_records(folder / "paired_tests.csv", PairedTest, differences)
        progress.say("Drawing the report")
        write_compare_report(folder / REPORT, page, report)
    return Outcome(page.title, summary_table(report), settings.out / REPORT, report.notes)


def _timing(label: str, trained: Trained, fold: Fold) -> Timing:
    model = trained.model
    x = sample(fold.parts, _TIMED_VOXELS // 10)[0][:, model.inputs]
    x = x.repeat(-(-_TIMED_VOXELS // len(x)), 1)[:_TIMED_VOXELS]
    started = time.perf_counter()
    model.predict(x)
    seconds = time.perf_counter() - started
    return Timing(label, fold.name or "final", len(model.inputs), trained.seconds, seconds)
