"""`train`: fit the targets, cross-validate, train the final model and report."""

from collections.abc import Sequence
from pathlib import Path

from cestlearn.core import progress
from cestlearn.experiments.cohort import members
from cestlearn.experiments.folds import (
    Fold,
    blind_fold_cautions,
    fold_cautions,
    held_out_comparisons,
    held_out_responses,
    make_folds,
)
from cestlearn.experiments.learning import check_trainer, save_trained, train_models
from cestlearn.experiments.lesion_regions import lesion_contrasts
from cestlearn.experiments.matrices import matrix_subjects
from cestlearn.experiments.scoring import Models, distance_cautions, write_results
from cestlearn.experiments.selecting import savings
from cestlearn.experiments.study import load_study
from cestlearn.io.model_files import MODEL
from cestlearn.io.output_folders import BASELINE_MODEL, Outcome, results_folder
from cestlearn.io.writers import write_csv
from cestlearn.models.card import ModelCard
from cestlearn.report.experiment import ExperimentReport
from cestlearn.settings.analyses import NoAnalysis
from cestlearn.settings.data_sources import MatrixData
from cestlearn.settings.experiments import Train
from cestlearn.settings.learners import Neural


def run(settings: Train) -> Outcome:
    check_trainer(settings)
    assert isinstance(settings.analysis, NoAnalysis)
    with results_folder(settings, "train", settings.model_dump(mode="json")) as folder:
        study = load_study(settings)
        card, folds = study.card, make_folds(study, settings)
        trained: list[tuple[Fold, Models]] = []
        for fold in progress.each(folds, "Training", "model"):
            done = train_models(
                fold, {"linear": settings.baseline} | settings.models, settings, card, trained
            )
            for label, one in done.items():
                path = fold.folder(folder) / (MODEL if label == card.name else BASELINE_MODEL)
                save_trained(path, one, label, fold, card)
            progress.say(f"  {fold.description}: {done[card.name].summary}")
            trained.append((fold, {label: one.model for label, one in done.items()}))
        *fold_inputs, retained = (models[card.name].inputs for _, models in trained)
        _write_inputs(folder / "inputs.csv", card, retained, fold_inputs)
        write_csv(
            folder / "scan_time.csv",
            [{"fold": f.name or "final"} | savings(card, m[card.name].inputs) for f, m in trained],
        )
        final, cautions = trained[-1][1], study.cautions + fold_cautions(folds)
        cautions += done[card.name].cautions(fold, card) + blind_fold_cautions(trained, card.name)
        if final[card.name].trust is None:
            cautions.append(
                "The mask is too small to calibrate on, so there is no uncertainty map."
            )
        for subject in study.with_role("test"):
            cautions += distance_cautions(subject, final[card.name])
        comparisons = held_out_comparisons(trained)
        report = ExperimentReport(
            title=f"Training: {card.name}",
            card=card,
            models=final,
            comparisons=comparisons,
            simulated=card.simulated,
            steps=study.subjects[0].steps,
            cautions=cautions,
            qualities=study.qualities,
            responses=held_out_responses(trained),
            contrasts=lesion_contrasts(settings.analysis, comparisons),
            fold_inputs=fold_inputs,
            history=done[card.name].history,
        )
        return write_results(folder, settings.out, report)


def count_folds(settings: Train) -> int:
    """With the final one, and without fitting any targets."""
    data = settings.data
    cohort = matrix_subjects(data) if isinstance(data, MatrixData) else members(data)
    n_subjects = sum(member.role == "train" for member in cohort)
    if settings.split.name == "none":
        return 1
    return 1 + (n_subjects if n_subjects > 1 else settings.split.spatial_folds)


def train_ahead(settings: Train, number: int) -> None:
    """Leave one fold's networks as finished checkpoints, which `run` then takes up."""
    check_trainer(settings)
    study = load_study(settings)
    fold = make_folds(study, settings)[number]
    networks = {label: m for label, m in settings.models.items() if isinstance(m, Neural)}
    for label, one in train_models(fold, networks, settings, study.card).items():
        progress.say(f"  {label} {fold.description}: {one.summary}")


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
