"""`predict_scan` and the command `predict`: maps from uncorrected scans, by a trained model."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cestlearn.core.errors import InputError, about
from cestlearn.core.paths import user_path
from cestlearn.core.protocol import Conditions
from cestlearn.core.scan import ParameterMaps
from cestlearn.core.status import Status, blank_failed
from cestlearn.evaluation.cautions import check_outliers
from cestlearn.evaluation.metrics import Prediction, flagged_share, trust_names
from cestlearn.io.model_files import load_model, model_path
from cestlearn.models.base import Model
from cestlearn.models.card import UNSTATED, ModelCard
from cestlearn.models.cautions import check_domain, check_usage
from cestlearn.pipeline.arguments import ScanRequest, parse_predict
from cestlearn.pipeline.conventional import available_device, check_failures, normalise_scan
from cestlearn.pipeline.mapping import MappingJob
from cestlearn.pipeline.maps import Maps, MapsOverTime
from cestlearn.pipeline.quality import assess
from cestlearn.pipeline.scans import LoadedScan
from cestlearn.pipeline.screening import screen_scan
from cestlearn.pipeline.shortened import load_for_model, mark_short_series
from cestlearn.report.savings import sensitivity_sentences
from cestlearn.settings.scans import Predicting, Reading


def predict_scan(model: Any, scan: Any, **options: Any) -> Maps | MapsOverTime:
    """Apply a trained model to a scan, and return its maps with their uncertainty.

    Args:
        model: A `Model`, a `Run`, or the path of a run folder or a model file.
        scan: What `load_scan` has returned, or the images that it takes.
        options: Those of `load_scan`, `device`, and `module` for the file of your own network.
    """
    return predict_job(model, *parse_predict(scan, options)).collect()


def predict_job(given: Any, request: ScanRequest, settings: Predicting) -> MappingJob:
    """Prepare the prediction of a request's scans, for `predict_scan` and the command alike."""
    model = _own_copy(given, settings.module).eval()
    if (card := model.card) is None:
        raise InputError(
            "the model has no card, which is the record of the offsets that its inputs belong to. "
            "Use a model that `train` or `load_model` has returned."
        )
    name = str(given) if isinstance(given, str | Path) else f"the {card.name} model"
    reading, notes = reading_for(card, request.reading), sensitivity_sentences(model.sensitivity)

    def predict(scan: LoadedScan) -> Maps:
        model.to(available_device(settings.device))  # Only here: a login node has no GPU.
        scan = screen_scan(mark_short_series(scan, reading, model, card), reading, fill=True)
        levels = normalise_scan(scan, reading)
        with about(f"{scan.series[0].source} does not suit {name}"):
            card.conditions.joined(Conditions.of(scan))
            x, status = card.protocol.input_matrix(scan, levels, model.inputs)
            check_domain(model, x[status == Status.OK], refuse=True)
        check_failures(status)
        check_usage(model, card, on_simulated=bool(scan.series[0].header.simulated))
        predicted = predict_maps(card.name, model, card.target_names, x, status)
        names = predicted.given(card.target_names)
        if predicted.trust:
            check_outliers(flagged_share(predicted.trust))
        step = f"Prediction from {len(model.inputs)} uncorrected inputs by the {card.name} model"
        return Maps(
            scan.subject,
            scan.grid,
            predicted.maps.select(names).column_major(),
            trust=predicted.trust and predicted.trust.select(trust_names(names)).column_major(),
            labels=scan.labels,
            label_names=scan.label_names,
            quality=assess(scan, levels, reading.m0_frames, predicted.maps),
            steps=[*scan.provenance.steps, step, *notes],
        )

    is_all_in_file = isinstance(given, str | Path) and settings.module is None
    return MappingJob(
        "predict",
        replace(request, reading=reading),
        {"model": name, "reading": reading.model_dump(mode="json")},
        lambda files, loaded: load_for_model(files, reading, card, loaded),
        predict,
        notes,
        model_file=model_path(user_path(given)) if is_all_in_file else None,
    )


def _own_copy(given: Any, module: Any) -> Model:
    """Return a model that can move to another device without changing the user's."""
    if isinstance(given, str | Path):
        return load_model(given, module)
    model = given if isinstance(given, Model) else getattr(given, "model", None)
    if not isinstance(model, Model):
        raise InputError(
            f"the model is a {type(given).__name__}. Give a trained model, a run, or their path."
        )
    return copy.deepcopy(model)


def reading_for(card: ModelCard, given: Reading) -> Reading:
    """Amend the user's settings so that a scan is normalised as the training scans were."""
    if card.normalisation == UNSTATED:
        raise InputError(
            "the model was trained on matrices, and it is not known how scans become their "
            "columns. Train with data.offsets and data.normalisation, or apply the model to "
            "matrices: with evaluate, in Python, or through its exported coefficients."
        )
    if given.normalisation == "baseline" != card.normalisation:
        raise InputError(
            "the model was trained on spectra normalised by M0, not by the baseline. Leave the "
            "normalisation at 'auto'."
        )
    from_card = given.normalisation == "auto" or card.normalisation == "baseline"
    method = card.normalisation if from_card else given.normalisation
    frames = given.m0_frames or card.m0_frames
    return given.model_copy(update={"normalisation": method, "m0_frames": frames})


def predict_maps(
    label: str, model: Model, names: tuple[str, ...], x: Tensor, status: Tensor
) -> Prediction:
    """Apply a model to its inputs `x` (n_voxels, n_inputs), with its uncertainty if it has one."""

    def maps(names: tuple[str, ...], values: Tensor) -> ParameterMaps:
        return ParameterMaps(names, blank_failed(values, status), status)

    left_out = frozenset(model.left_out_among(names))
    if model.trust is None:
        return Prediction(label, len(model.inputs), maps(names, model.predict(x)), None, left_out)
    values, sd, outlier_score = model.assess(x)
    trust = maps(
        trust_names(names),
        torch.column_stack([sd, outlier_score, ~(outlier_score <= 1)]),
    )
    return Prediction(label, len(model.inputs), maps(names, values), trust, left_out)
