"""`train`: fit the targets, cross-validate, train the final model and report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cestlearn.io.model_files import MODEL, save_model
from cestlearn.io.writers import write_csv
from cestlearn.models.card import ModelCard
from cestlearn.report.experiment import ExperimentReport
from cestlearn.workflows import (
    clustering_sweep,
    method_comparison,
    path_analysis,
    progress,
    undersampling,
)
from cestlearn.workflows.conventional import available_device
from cestlearn.workflows.folds import Fold, fold_cautions, held_out_comparisons, make_folds
from cestlearn.workflows.run_folder import BASELINE_MODEL, Outcome, results_folder
from cestlearn.workflows.scoring import Models, distance_cautions, write_results
from cestlearn.workflows.selecting import savings, select
from cestlearn.workflows.settings import Selection, Train
from cestlearn.workflows.study import load_study

_ANALYSES = {
    "methods": method_comparison,
    "clustering": clustering_sweep,
    "path": path_analysis,
    "undersampling": undersampling,
}


def run(settings: Train) -> Outcome:
    if analysis := _ANALYSES.get(settings.analysis.name):
        return analysis.run(settings, settings.analysis)
    available_device(settings.trainer.accelerator)
    with results_folder(settings, "train", settings.model_dump(mode="json")) as folder:
        study = load_study(settings)
        card, folds = study.card, make_folds(study, settings)
        trained = [
            (fold, _train(fold, settings, card, folder))
            for fold in progress.each(folds, "Training", "model")
        ]
        *fold_inputs, retained = (models[card.name].inputs for _, models in trained)
        _write_inputs(folder / "inputs.csv", card, retained, fold_inputs)
        write_csv(
            folder / "scan_time.csv",
            [{"fold": f.name or "final"} | savings(card, m[card.name].inputs) for f, m in trained],
        )
        final, cautions = trained[-1][1], study.cautions + fold_cautions(folds)
        for subject in study.with_role("test"):
            cautions += distance_cautions(subject, final[card.name])
        report = ExperimentReport(
            title=f"Training: {card.name}",
            card=card,
            models=final,
            comparisons=held_out_comparisons(trained),
            simulated=card.simulated,
            steps=study.subjects[0].steps,
            cautions=cautions,
            fold_inputs=fold_inputs,
        )
        return write_results(folder, settings.out, report)


def _train(fold: Fold, settings: Train, card: ModelCard, root: Path) -> Models:
    """Train and save the chosen model, and the full linear model to compare it with."""
    models = {"linear": fold.linear}
    if isinstance(settings.model, Selection):
        models[card.name] = select(settings.model, settings.trainer, card, fold.moments, fold.inner)
    folder = root if fold.name is None else root / "folds" / fold.name
    seen = {name: card.training_subjects[name] for name in fold.parts}
    for name, model in models.items():
        path = folder / (MODEL if name == card.name else BASELINE_MODEL)
        save_model(path, model, replace(card, name=name, training_subjects=seen))
    trained_on = "on all training subjects" if fold.name is None else f"without {fold.name}"
    progress.say(f"  {trained_on}: {len(models[card.name].inputs)} inputs")
    return models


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
