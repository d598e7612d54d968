"""`evaluate`: score the models of a run on new subjects."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from cestlearn.core.errors import InputError
from cestlearn.evaluation.sensitivity import Response, mean_matrix, own_shares
from cestlearn.evaluation.splits import Split
from cestlearn.experiments.cohort import Subject, members, prepare, reading_of
from cestlearn.experiments.lesion_regions import check_regions, lesion_contrasts
from cestlearn.experiments.matrices import matrix_subjects
from cestlearn.experiments.parts import Part
from cestlearn.experiments.scoring import Models, compare, distance_cautions, write_results
from cestlearn.experiments.sensitivity import responses
from cestlearn.io.model_files import MODELS, model_path, read_whole_model
from cestlearn.io.output_folders import BASELINE_MODEL, Outcome, read_manifest, results_folder
from cestlearn.models.card import ModelCard
from cestlearn.models.cautions import sensitivity_cautions
from cestlearn.pipeline.predict import reading_for
from cestlearn.report.experiment import ExperimentReport
from cestlearn.settings.data_sources import MatrixData, SimulatedData, StudyData
from cestlearn.settings.experiments import Evaluate
from cestlearn.settings.scans import FitSettings


def run(settings: Evaluate) -> Outcome:
    models, card = _read_models(settings.run, settings.module)
    model = models[card.name]
    target_scale = next(iter(models.values())).target_scale
    simulated = isinstance(settings.data, SimulatedData)

    with results_folder(settings, "evaluate", settings.model_dump(mode="json")) as folder:
        comparisons, cautions, qualities = [], [], []
        measured: list[Response] = []
        for subject in _subjects(settings, card):
            seen = subject.fingerprint in card.training_subjects.values()
            split = Split.TRAINED_ON if seen else Split.TEST
            comparisons.append(compare(subject, split, models, target_scale))
            part = Part(subject)
            measured += [
                r for label, m in models.items() for r in responses(label, split, [(m, part)])
            ]
            cautions += subject.cautions + distance_cautions(subject, model)
            qualities += [subject.quality] if subject.quality else []
            if seen:
                cautions.append(f"{subject.name}: The run trained on these images.")
            elif subject.name in card.training_subjects and isinstance(settings.data, StudyData):
                cautions.append(f"{subject.name}: The run trained on a subject of this name.")
        matrix = mean_matrix(row for row in measured if row.model == card.name)
        cautions += sensitivity_cautions(model, own_shares(matrix))
        check_regions(settings.analysis, (comparison.regions for comparison in comparisons))
        report = ExperimentReport(
            f"Evaluation: {card.name}",
            card,
            models,
            comparisons,
            simulated,
            subject.steps,
            cautions,
            qualities,
            measured,
            lesion_contrasts(settings.analysis, comparisons),
        )
        return write_results(folder, settings.out, report)


def _read_models(run: Path, module: str | None) -> tuple[Models, ModelCard]:
    """The named model, after the linear one that was trained with it."""
    path = model_path(run)
    if not run.is_file() and read_manifest(run)["command"] != "train":
        raise InputError(f"{run}: this folder holds no model. Name one that train wrote.")
    model, card = read_whole_model(path, module)
    if card.name == "linear":
        return {"linear": model}, card
    name = "linear.safetensors" if path.parent.name == MODELS else BASELINE_MODEL
    if (path.parent / name).is_file():
        linear, its_card = read_whole_model(path.parent / name)
        if replace(its_card, name=card.name) == card:
            return {"linear": linear, card.name: model}, card
    raise InputError(f"{path}: its {name} is not beside it. Keep the run folder whole.")


def _subjects(settings: Evaluate, card: ModelCard) -> Iterable[Subject]:
    if isinstance(settings.data, MatrixData):
        return matrix_subjects(settings.data, card)
    if card.pools is None:
        raise InputError(
            f"{settings.run}: the run was trained on matrices, so the fit that made its targets "
            "is unknown. Score it with data=matrices."
        )
    # The references are made as the training targets were, but on this machine's CPU.
    targets = FitSettings.model_validate(card.target_settings | {"device": "cpu"})
    reading = reading_for(card, reading_of(settings.data))
    return prepare(members(settings.data), settings, reading, targets, card.pools, card.protocol)
