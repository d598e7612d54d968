"""`evaluate`: score the models of a run on new subjects."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cestlearn.core.cautions import caution, cautions_about
from cestlearn.core.disk import DiskStore
from cestlearn.core.errors import InputError
from cestlearn.evaluation.sensitivity import Response, mean_matrix, own_shares
from cestlearn.evaluation.splits import Split
from cestlearn.experiments.datasets.base import open_dataset
from cestlearn.experiments.lesion_regions import check_regions, lesion_contrasts
from cestlearn.experiments.parts import Part
from cestlearn.experiments.scoring import Models, check_distance, compare, run_folder, write_results
from cestlearn.experiments.sensitivity import responses
from cestlearn.experiments.targets import TargetFitter
from cestlearn.io.model_files import MODELS, model_path, read_whole_model
from cestlearn.io.output_folders import BASELINE_MODEL, Outcome, read_manifest
from cestlearn.io.own_models import check_same_model
from cestlearn.io.pool_files import load_pools
from cestlearn.models.card import ModelCard
from cestlearn.models.cautions import check_sensitivity
from cestlearn.physics.signal_model import SignalModel
from cestlearn.report.experiment import ExperimentReport
from cestlearn.settings.experiments import Evaluate, Targets
from cestlearn.settings.validation import validate


def run(settings: Evaluate) -> Outcome:
    """Score a run's model and its linear baseline on each subject, and write the results."""
    models, card = _read_models(settings.run, settings.module)
    model, source = models[card.name], settings.data
    target_scale = next(iter(models.values())).target_scale
    fitter = None
    if card.pools and source.has_scans:
        # The references are made as the training targets were, but on this machine's CPU.
        targets = validate(Targets, card.target_settings | {"device": "cpu"})
        fitter = TargetFitter(targets, _with_formula(card.pools, settings.pools), settings.cache)

    with run_folder(settings) as (folder, cautions):
        comparisons, qualities, simulated = [], [], source.simulated
        measured: list[Response] = []
        steps: list[list[str]] = []
        dataset = open_dataset(source, settings.seed)
        for subject in dataset.subjects(fitter, DiskStore(settings.out), card):
            seen = subject.fingerprints.intersection(card.training_fingerprints)
            split = Split.TRAINED_ON if seen else Split.TEST
            comparisons.append(compare(subject, split, models, target_scale))
            part, simulated = Part(subject), simulated or bool(subject.header.simulated)
            for label, one in models.items():
                measured += responses(label, split, [(one, part)])
            qualities += [subject.quality] if subject.quality else []
            steps.append(subject.steps)
            check_distance(subject, model)
            if seen:
                with cautions_about(subject.name):
                    caution("The run trained on these images, or on a repeat of them.")
        matrix = mean_matrix(row for row in measured if row.model == card.name)
        check_sensitivity(model, own_shares(matrix))
        check_regions(settings.analysis, (comparison.regions for comparison in comparisons))
        report = ExperimentReport(
            f"Evaluation: {card.name}",
            card,
            models,
            comparisons,
            simulated,
            steps,
            cautions,
            qualities,
            measured,
            lesion_contrasts(settings.analysis, comparisons),
        )
        return write_results(folder, settings.out, report)


def _with_formula(stored: SignalModel, given: Any) -> SignalModel:
    """Return the signal model of a run. A user's own has to be named again, as `given`."""
    if stored.has_formula:
        if given is not None:
            raise InputError("the run's model file holds its pools, so leave `pools` out.")
        return stored
    if given is None:
        raise InputError(
            f"the references need your signal model {stored.title}, and model files hold no code. "
            f"Name it as FILE.py:{stored.title}, with `pools`."
        )
    check_same_model(model := load_pools(given), stored)
    return model


def _read_models(run: Path, module: Any) -> tuple[Models, ModelCard]:
    """Read the linear baseline that was trained with the named model, and then that model."""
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
