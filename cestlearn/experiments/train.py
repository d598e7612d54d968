"""The plain run: fit the targets, cross-validate, train the final model and report."""

from collections.abc import Sequence
from pathlib import Path

from cestlearn.core import progress
from cestlearn.core.cautions import caution, collect_cautions
from cestlearn.experiments.datasets.base import open_dataset
from cestlearn.experiments.folds import (
    Fold,
    check_blind_folds,
    check_folds,
    held_out_comparisons,
    held_out_responses,
    make_folds,
)
from cestlearn.experiments.learning import (
    check_blindness,
    check_trainer,
    save_trained,
    train_models,
)
from cestlearn.experiments.lesion_regions import lesion_contrasts
from cestlearn.experiments.scoring import Models, check_distance, run_folder, write_results
from cestlearn.experiments.selecting import savings
from cestlearn.experiments.study import study_of
from cestlearn.io.model_files import MODEL
from cestlearn.io.output_folders import BASELINE_MODEL, Outcome
from cestlearn.io.writers import write_csv
from cestlearn.models.card import ModelCard
from cestlearn.report.experiment import ExperimentReport
from cestlearn.settings.analyses import NoAnalysis
from cestlearn.settings.experiments import Train


def run(settings: Train, regions: NoAnalysis) -> Outcome:
    """Train the model and its linear baseline on every fold, and write the run's folder."""
    learners = {settings.baseline.label: settings.baseline} | settings.models
    check_trainer(settings.trainer, learners)
    with run_folder(settings) as (folder, cautions):
        study = study_of(settings)
        card, folds = study.card, make_folds(study, settings.split)
        trained: list[tuple[Fold, Models]] = []
        for fold in progress.each(folds, "Training", "model"):
            done = train_models(study, fold, learners, settings.trainer, trained)
            for label, one in done.items():
                path = fold.folder(folder) / (MODEL if label == card.name else BASELINE_MODEL)
                save_trained(path, one, label, fold, card)
            own = done[card.name]
            progress.say(f"  {fold.description}: {len(own.model.inputs)} inputs{own.effort}")
            trained.append((fold, {label: one.model for label, one in done.items()}))
        *fold_inputs, retained = (models[card.name].inputs for _, models in trained)
        _write_inputs(folder / "inputs.csv", card, retained, fold_inputs)
        write_csv(
            folder / "scan_time.csv",
            [{"fold": f.name or "final"} | savings(card, m[card.name].inputs) for f, m in trained],
        )
        check_folds(folds)
        check_blindness(own, fold, card)
        check_blind_folds(trained, card.name)
        if own.model.trust is None:
            caution(
                "The mask is too small to measure the model's errors in it, so there is no "
                "uncertainty map."
            )
        for subject in study.with_role("test"):
            check_distance(subject, own.model)
        comparisons = held_out_comparisons(trained)
        report = ExperimentReport(
            title=f"Training: {card.name}",
            card=card,
            models=trained[-1][1],
            comparisons=comparisons,
            simulated=card.simulated,
            steps=[subject.steps for subject in study.subjects],
            cautions=cautions,
            qualities=study.qualities,
            responses=held_out_responses(trained),
            contrasts=lesion_contrasts(regions, comparisons),
            fold_inputs=fold_inputs,
            history=own.history,
            settings=settings,
        )
        return write_results(folder, settings.out, report)


def count_folds(settings: Train) -> int:
    """Return the number of folds with the final one, without fitting any targets."""
    if settings.split.name == "none":
        return 1
    n_subjects = open_dataset(settings.data, settings.seed).roles().count("train")
    return 1 + (n_subjects if n_subjects > 1 else settings.split.spatial_folds)


def train_ahead(settings: Train, number: int) -> None:
    """Leave one fold's networks as finished checkpoints, which the run then takes up."""
    check_trainer(settings.trainer, settings.networks)
    with collect_cautions(silent=True):  # The run finds them again, and reports them.
        study = study_of(settings)
        fold = make_folds(study, settings.split)[number]
        for label, one in train_models(study, fold, settings.networks, settings.trainer).items():
            progress.say(
                f"  {label} {fold.description}: {len(one.model.inputs)} inputs{one.effort}"
            )


def _write_inputs(
    path: Path, card: ModelCard, retained: list[int], folds: Sequence[list[int]]
) -> None:
    write_csv(
        path,
        [
            {
                "input": column,
                "kind": entry.kind,
                "b1_ut": entry.b1_ut,
                "offset_ppm": entry.offset_ppm,
                "retained": int(column in retained),
                "folds_retaining": sum(column in inputs for inputs in folds),
            }
            for column, entry in enumerate(card.protocol.inputs)
        ],
    )
