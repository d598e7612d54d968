"""What `train` and `evaluate` share: apply models to subjects, and write maps, metrics, report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from torch import Tensor

from cestlearn.core.scan import ParameterMaps, headline_names
from cestlearn.core.status import blank_failed
from cestlearn.evaluation.metrics import Comparison, Prediction, Score, score, unlearned_cautions
from cestlearn.evaluation.splits import Split
from cestlearn.io.writers import write_csv, write_maps
from cestlearn.models.cautions import blind_spot_cautions, domain_cautions
from cestlearn.models.linear import LinearProjection
from cestlearn.report.experiment import ExperimentReport, write_experiment_report
from cestlearn.report.tables import error_table
from cestlearn.workflows import progress
from cestlearn.workflows.cohort import Subject
from cestlearn.workflows.run_folder import REPORT, Outcome

Models = Mapping[str, LinearProjection]


def predict_maps(
    model: LinearProjection, names: tuple[str, ...], x: Tensor, status: Tensor
) -> ParameterMaps:
    return ParameterMaps(names, blank_failed(model.predict(x), status), status)


def compare(subject: Subject, split: Split, models: Models) -> Comparison:
    names, status = subject.targets.names, subject.input_status
    predictions = tuple(
        Prediction(name, len(m.inputs), predict_maps(m, names, subject.x[:, m.inputs], status))
        for name, m in models.items()
    )
    return Comparison(
        subject.name, split, subject.grid, subject.regions, subject.references, predictions
    )


def distance_cautions(subject: Subject, model: LinearProjection) -> list[str]:
    cautions = domain_cautions(model, subject.pairs()[0][:, model.inputs])
    return [f"{subject.name}: {caution}" for caution in cautions]


def write_results(folder: Path, out: Path, report: ExperimentReport) -> Outcome:
    """Write into `folder`, which will become `out`."""
    comparisons = report.comparisons
    for comparison in progress.each(comparisons, "Writing maps", "subject"):
        maps = comparison.references | {p.model: p.maps for p in comparison.predictions}
        for name, values in maps.items():
            write_maps(folder / "maps" / comparison.subject / name, values, comparison.grid)
    scores = [entry for comparison in comparisons for entry in score(comparison)]
    header = list(Score.__dataclass_fields__)
    write_csv(folder / "metrics.csv", map(asdict, scores), header)
    unlearned = unlearned_cautions(scores, headline_names(report.card.target_names))
    blind = blind_spot_cautions(report.models[report.card.name], report.card)
    report = replace(report, cautions=report.cautions + unlearned + blind)
    progress.say("Drawing the report")
    fit_scores = _conventional_scores(comparisons, len(report.card.protocol.inputs))
    write_experiment_report(folder / REPORT, report, scores, fit_scores)
    title, table = "The model is trained, and nothing was held out.", []
    if scores:
        title = f"NRMSE against {report.reference}" + " (simulated data)" * report.simulated
        table = error_table(scores, "fit")
    return Outcome(title, table, report.cautions, out / REPORT, report.notes)


def _conventional_scores(comparisons: Sequence[Comparison], n_inputs: int) -> list[Score]:
    """The fit's own error against the truth, which is the yardstick for the models' errors."""
    scores: list[Score] = []
    for comparison in comparisons:
        if "truth" in comparison.references:
            fit = Prediction("Lorentzian fit", n_inputs, comparison.references["fit"])
            truth = {"truth": comparison.references["truth"]}
            scores += score(replace(comparison, references=truth, predictions=(fit,)))
    return scores
