"""What `train` and `evaluate` share: apply models to subjects, and write maps, metrics, report."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from cestlearn.core import progress
from cestlearn.core.cautions import (
    CestWarning,
    cautions_about,
    collect_cautions,
)
from cestlearn.core.map_names import headline_names
from cestlearn.evaluation.cautions import (
    check_contrasts,
    check_scores,
)
from cestlearn.evaluation.lesion_contrast import KeptContrast
from cestlearn.evaluation.metrics import Comparison, Prediction, Score, score, trust_names
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import Split
from cestlearn.experiments.cohort import Subject
from cestlearn.experiments.datasets.base import input_files
from cestlearn.io.output_folders import (
    LESIONS,
    METRICS,
    REPORT,
    SENSITIVITY,
    Outcome,
    results_folder,
)
from cestlearn.io.replacing import Scope
from cestlearn.io.writers import write_images, write_maps, write_records
from cestlearn.models.base import Model
from cestlearn.models.cautions import check_domain
from cestlearn.pipeline.predict import predict_maps
from cestlearn.pipeline.quality import write_quality
from cestlearn.report.experiment import ExperimentReport, write_experiment_report
from cestlearn.report.sensitivity import overview_notes, overview_table
from cestlearn.report.trust import trust_sentences
from cestlearn.settings.experiments import Experiment

Models = Mapping[str, Model]


def compare(subject: Subject, split: Split, models: Models, target_scale: Tensor) -> Comparison:
    """Apply each model to a subject, and set the predictions beside its references."""
    names, status = subject.targets.names, subject.input_status
    predictions = []
    for label, model in models.items():
        one = predict_maps(label, model, names, subject.x[:, model.inputs], status)
        trust = one.trust and subject.stored(one.trust)
        predictions.append(replace(one, maps=subject.stored(one.maps), trust=trust))
    own = (subject.name, split, subject.grid, subject.regions, subject.references)
    return Comparison(*own, tuple(predictions), target_scale)


def check_distance(subject: Subject, model: Model) -> None:
    """Caution about a subject that is unlike the model's training data."""
    with cautions_about(subject.name):
        check_domain(model, subject.pairs()[0][:, model.inputs])


@contextmanager
def run_folder(settings: Experiment) -> Iterator[tuple[Path, list[CestWarning]]]:
    """Yield the folder for a run's results, and the list that gains its cautions."""
    config, scope = settings.model_dump(mode="json"), Scope(lambda: input_files(settings))
    with (
        collect_cautions() as cautions,
        results_folder(settings, settings.command, config, cautions, scope) as folder,
    ):
        yield folder, cautions


def write_maps_and_metrics(
    folder: Path, comparisons: Sequence[Comparison], names: tuple[str, ...]
) -> list[Score]:
    """Write the maps of `names` and the metrics of every target, and return the metrics."""
    for comparison in progress.each(comparisons, "Writing maps", "subject"):
        root, grid = folder / "maps" / comparison.subject, comparison.grid
        for source, values in comparison.references.items():
            write_maps(root / source, values.select(names), grid)
        for prediction in comparison.predictions:
            write_maps(
                root / prediction.model, prediction.maps.select(prediction.given(names)), grid
            )
            if prediction.trust:
                written = trust_names(prediction.given(headline_names(names)))
                write_images(root / prediction.model, prediction.trust.select(written), grid)
    scores = [entry for comparison in comparisons for entry in score(comparison)]
    write_records(folder / METRICS, Score, scores)
    return scores


def write_lesion_tables(
    folder: Path, responses: Sequence[Response], contrasts: Sequence[KeptContrast]
) -> None:
    """Write `sensitivity.csv` and `lesions.csv`."""
    write_records(folder / SENSITIVITY, Response, responses)
    write_records(folder / LESIONS, KeptContrast, contrasts)


def write_results(folder: Path, out: Path, report: ExperimentReport) -> Outcome:
    """Write a run's maps, tables and report into `folder`, which will become `out`."""
    comparisons = report.comparisons
    scores = write_maps_and_metrics(folder, comparisons, report.card.target_names)
    check_scores(scores, headline_names(report.card.target_names))
    check_contrasts([c for c in report.contrasts if c.model == report.card.name])
    write_lesion_tables(folder, report.responses, report.contrasts)
    write_quality(folder, report.qualities)
    progress.say("Drawing the report")
    fit_scores = conventional_scores(comparisons, len(report.card.protocol.inputs))
    write_experiment_report(folder / REPORT, report, scores, fit_scores)
    title, table = (
        ("The model is trained. No subject was held out, so its errors are not measured."),
        [],
    )
    if scores:
        title = f"Errors are the NRMSE against {report.reference}"
        title += " (simulated data)" if report.simulated else ""
        table = overview_table(scores, report.responses, report.contrasts)
    return Outcome(
        title,
        table,
        out / REPORT,
        [
            *overview_notes(report.responses, report.contrasts),
            *report.notes,
            *trust_sentences(scores, report.card),
        ],
    )


def conventional_scores(comparisons: Sequence[Comparison], n_inputs: int) -> list[Score]:
    """Score the fit itself against the truth, as the yardstick for the models' errors."""
    scores: list[Score] = []
    for comparison in comparisons:
        if "truth" in comparison.references:
            fit = Prediction("Lorentzian fit", n_inputs, comparison.references["fit"])
            truth = {"truth": comparison.references["truth"]}
            scores += score(replace(comparison, references=truth, predictions=(fit,)))
    return scores
