"""`evaluate`: score the models of a run on new subjects."""

from collections.abc import Iterable

from cestlearn.core.errors import InputError
from cestlearn.evaluation.splits import Split
from cestlearn.io.model_files import MODEL, read_model
from cestlearn.models.card import ModelCard
from cestlearn.report.experiment import ExperimentReport
from cestlearn.workflows.cohort import Subject, members, prepare, reading_of
from cestlearn.workflows.matrices import matrix_subjects
from cestlearn.workflows.predict import reading_for
from cestlearn.workflows.run_folder import (
    BASELINE_MODEL,
    Outcome,
    read_manifest,
    results_folder,
)
from cestlearn.workflows.scoring import compare, distance_cautions, write_results
from cestlearn.workflows.settings import Evaluate, MatrixData, SimulatedData, StudyData, Targets


def run(settings: Evaluate) -> Outcome:
    manifest = read_manifest(settings.run)
    if manifest["command"] != "train":
        raise InputError(f"{settings.run}: this folder holds no model. Name one that train wrote.")
    model, card = read_model(settings.run / MODEL)
    models = {card.name: model}
    if BASELINE_MODEL in manifest["files"]:
        models = {"linear": read_model(settings.run / BASELINE_MODEL)[0]} | models
    simulated = isinstance(settings.data, SimulatedData)

    with results_folder(settings, "evaluate", settings.model_dump(mode="json")) as folder:
        comparisons, cautions = [], []
        for subject in _subjects(settings, card):
            seen = subject.fingerprint in card.training_subjects.values()
            comparisons.append(compare(subject, Split.TRAINED_ON if seen else Split.TEST, models))
            cautions += subject.cautions + distance_cautions(subject, model)
            if seen:
                cautions.append(f"{subject.name}: The run trained on these images.")
            elif subject.name in card.training_subjects and isinstance(settings.data, StudyData):
                cautions.append(f"{subject.name}: The run trained on a subject of this name.")
        report = ExperimentReport(
            f"Evaluation: {card.name}",
            card,
            models,
            comparisons,
            simulated,
            subject.steps,
            cautions,
        )
        return write_results(folder, settings.out, report)


def _subjects(settings: Evaluate, card: ModelCard) -> Iterable[Subject]:
    if isinstance(settings.data, MatrixData):
        return matrix_subjects(settings.data, card)
    if card.pools is None:
        raise InputError(
            f"{settings.run}: the run was trained on matrices, so the fit that made its targets "
            "is unknown. Score it with data=matrices."
        )
    # The references are made as the training targets were, but on this machine's CPU.
    targets = Targets.model_validate(card.target_settings | {"device": "cpu"})
    reading = reading_for(card, reading_of(settings.data))
    return prepare(members(settings.data), settings, reading, targets, card.pools, card.protocol)
