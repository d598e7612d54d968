"""`predict`: maps from uncorrected scans, through a trained model."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from cestlearn.core.cautions import CestWarning
from cestlearn.core.errors import InputError, about
from cestlearn.core.scan import ParameterMaps
from cestlearn.core.status import Status, blank_failed
from cestlearn.evaluation.cautions import outlier_cautions
from cestlearn.evaluation.metrics import (
    Prediction,
    trust_names,
)
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.evaluation.trust import flagged_share
from cestlearn.io.model_files import read_model
from cestlearn.io.output_folders import Outcome
from cestlearn.io.scans import SubjectFiles
from cestlearn.models.base import Model
from cestlearn.models.card import UNSTATED, ModelCard
from cestlearn.models.cautions import domain_cautions, usage_cautions
from cestlearn.pipeline.conventional import available_device, failure_cautions, normalise_scan
from cestlearn.pipeline.mapping import Source, map_subjects
from cestlearn.pipeline.quality import assess, quality_cautions
from cestlearn.pipeline.shortened import load_for_model
from cestlearn.preprocessing.consistency import scan_cautions
from cestlearn.report.sensitivity import sensitivity_sentences
from cestlearn.settings.scans import Output, Reading


def run(
    model_path: Path,
    source: Source,
    reading: Reading,
    output: Output,
    module: str | None = None,
    device: str = "cpu",
) -> Outcome:
    model, card = read_model(model_path, module)
    model.to(available_device(device))
    reading, notes = reading_for(card, reading), sensitivity_sentences(model.sensitivity)

    def predict_subject(files: SubjectFiles) -> ScanMaps:
        scan, cautions = load_for_model(files, reading, model, card)
        levels = normalise_scan(scan, reading)
        with about(f"{scan.series[0].source} does not suit {model_path}"):
            x, status = card.protocol.input_matrix(scan, levels, model.inputs)
        cautions += scan_cautions(scan, reading.m0_frames) + failure_cautions(status)
        cautions += domain_cautions(model, x[status == Status.OK])
        cautions += usage_cautions(model, card)
        predicted = predict_maps(card.name, model, card.target_names, x, status)
        given = predicted.given(card.target_names)
        if predicted.trust:
            cautions += outlier_cautions(flagged_share(predicted.trust))
        quality = assess(scan, levels, reading.m0_frames, predicted.maps)
        return ScanMaps(
            files.subject,
            grid=scan.grid,
            parameters=predicted.maps.select(given),
            quality=quality,
            trust=predicted.trust and predicted.trust.select(trust_names(given)),
            steps=[
                *scan.provenance.steps,
                f"Prediction from {len(model.inputs)} uncorrected inputs by the {card.name} model",
                *notes,
            ],
            cautions=[CestWarning(c, files.subject) for c in cautions + quality_cautions(quality)],
        )

    config = {"model": str(model_path), "reading": reading.model_dump(mode="json")}
    outcome = map_subjects("predict", source, reading, output, config, predict_subject)
    return replace(outcome, notes=notes)


def reading_for(card: ModelCard, given: Reading) -> Reading:
    """Inputs must be normalised as they were in training."""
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
    def maps(names: tuple[str, ...], values: Tensor) -> ParameterMaps:
        return ParameterMaps(names, blank_failed(values, status), status)

    left_out = frozenset(model.left_out_maps)
    if model.trust is None:
        return Prediction(label, len(model.inputs), maps(names, model.predict(x)), None, left_out)
    values, sd, outlier_score = model.assess(x)
    trust = maps(
        trust_names(names),
        torch.column_stack([sd, outlier_score, ~(outlier_score <= 1)]),
    )
    return Prediction(label, len(model.inputs), maps(names, values), trust, left_out)
