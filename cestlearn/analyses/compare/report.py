"""The report of `analysis=compare`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from cestlearn.analyses.compare.figures import model_maps, robustness_curves
from cestlearn.analyses.compare.records import BASELINE, Robustness, Timing
from cestlearn.analyses.shared import HeldOutReport, Page
from cestlearn.core.map_names import headline_names
from cestlearn.evaluation.error_measures import STANDARDISED
from cestlearn.evaluation.paired_tests import PairedTest
from cestlearn.evaluation.regions import ratio
from cestlearn.evaluation.splits import SPLIT_NAMES, Split
from cestlearn.evaluation.summaries import (
    pivot,
    score_table,
    summarise_scores,
    table_of,
    target_means,
)
from cestlearn.plot.labels import format_number, short_name
from cestlearn.plot.model_errors import errors_by_subject
from cestlearn.report.errors import error_table
from cestlearn.report.experiment import drawn_names, maps_section
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed
from cestlearn.report.sensitivity import lesion_sections, lowest_sensitivities
from cestlearn.report.tables import Table, format_share
from cestlearn.report.trust import trust_sections

_MAX_MAPPED_TEST_SUBJECTS = 3
_CLEARLY_WORSE = 1.05


@dataclass(frozen=True, eq=False)
class ModelComparisonReport(HeldOutReport):
    """Everything that `analysis=compare` has measured."""

    timings: Sequence[Timing]
    robustness: Sequence[Robustness]
    differences: Sequence[PairedTest]

    @property
    def names(self) -> tuple[str, ...]:
        """The targets that the standardised error covers."""
        return headline_names(self.card.target_names)

    @property
    def models(self) -> list[str]:
        """The models' labels, with the linear baseline first."""
        return [prediction.model for prediction in self.comparisons[0].predictions]

    @property
    def split(self) -> Split:
        """The split of the cross-validation, or without one that of the test subjects."""
        return self.comparisons[0].split

    @property
    def notes(self) -> list[str]:
        """The sentences that explain the summary table, and name the best model."""
        notes = [
            "The error is standardised: it is the root mean square of the errors of "
            f"{', '.join(map(short_name, self.names))}, each divided by that map's standard "
            "deviation in the training data. It is measured against the fit, so a model can also "
            "lower it by copying the fit's noise.",
            *super().notes,
        ]
        own = [d for d in self.differences if (d.split, d.target) == (self.split, STANDARDISED)]
        best = min(own, key=lambda difference: difference.mean_difference, default=None)
        if best is None:
            return notes
        if best.mean_difference >= 0:
            return [*notes, "No model has a lower error than the linear one with every input."]
        test = "" if math.isnan(best.p_value) else f" (paired t test: p = {best.p_value:.2g})"
        return [
            *notes,
            f"{best.model} has the lowest error. It beats the linear model in {best.n_lower} of "
            f"{best.n_subjects} subjects{test}.",
        ]


def summary_table(report: ModelComparisonReport) -> Table:
    """Tabulate each model's error, sensitivity, trust and speed, for each split."""
    splits = dict.fromkeys(comparison.split for comparison in report.comparisons)
    contrasts = {split: report.contrast_ranges(split) for split in splits}
    by, keys = ["split", "model"], list(product(splits, report.models))
    scores = score_table(report.scores, report.names)
    summary, rmse = summarise_scores(scores, by).reindex(keys), target_means(scores, by, "rmse")
    truth = summarise_scores(score_table(report.scores, report.names, "truth"), by)["error"]
    lowest, timings = lowest_sensitivities(report.responses), table_of(report.timings, Timing)
    rows = []
    for (split, model), own in zip(keys, summary.to_dict("records"), strict=True):
        # Test subjects are scored by the final model, and the others by the folds' models.
        in_split = (timings["fold"] == "final") == (split == Split.TEST)
        timing = timings[in_split & (timings["model"] == model)]
        of_linear = ratio(own["error"], summary["error"][split, BASELINE])
        row = {
            "subjects": SPLIT_NAMES[split],
            "model": model,
            "inputs": str(timing["n_inputs"].max()),
            "error": format_number(own["error"], ".3f"),
            "of linear": format_number(of_linear, ".2f"),
            "sensitivity": lowest.get((split, model), "n/a"),
            "contrast kept": contrasts[split].get(model, "n/a"),
            "coverage": format_share(own["coverage"]),
            "flagged": format_share(own["flagged"], 1),
            "training": f"{timing['training_s'].mean():.2f} s",
            "100,000 voxels": f"{1000 * timing['prediction_s'].mean():.0f} ms",
        }
        if report.card.simulated:
            row["against truth"] = format_number(truth.get((split, model), math.nan), ".3f")
        # One target can win the overall error alone.
        errors, linear = (rmse.get((split, name), {}) for name in (model, BASELINE))
        worse = [t for t in linear if errors.get(t, math.nan) > _CLEARLY_WORSE * linear[t]]
        rows.append(row | {"worse than linear for": " ".join(map(short_name, worse))})
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def write_compare_report(path: Path, page: Page, report: ModelComparisonReport) -> None:
    """Write the page that sets the models side by side."""
    page.write(path, _sections(report))


def _sections(report: ModelComparisonReport) -> Iterator[Section]:
    names, scores = drawn_names(report.card.target_names), report.scores
    yield Section(
        "Summary",
        f"{' '.join(report.notes)} Coverage is the share of voxels whose 90% interval contains "
        "the fit's value. A model counts as worse only if its error is over 5% higher.",
        summary_table(report),
        [embed(errors_by_subject(score_table(scores, report.names)))],
    )
    yield from lesion_sections(report.responses, report.contrasts)
    text = "NRMSE over the mask, or RMSE for a shift, as a mean over subjects."
    yield Section("Error against the fit", text, error_table(scores))
    if report.card.simulated:
        yield Section("Error against the simulated truth", table=error_table(scores, "truth"))
    yield Section(
        "Paired differences",
        "Each model's standardised error minus the linear model's, over subjects. The folds share "
        "training subjects, so the p values are too small. paired_tests.csv has each target.",
        _difference_table(report.differences),
    )
    if any(comparison.regions for comparison in report.comparisons):
        text = (
            "Each cell gives the standardised error, the coverage and the share of flagged voxels."
        )
        yield Section("Regions", text, _region_table(report))
    curves = robustness_curves([row for row in report.robustness if row.split == report.split])
    yield Section(
        "Robustness",
        "Held-out voxels are given more noise, or their spectra are shifted up or down, or one "
        "frame is made too dark. That frame is the one that hurts each model most. The reference "
        "is the fit of the undisturbed scan. Models with the same inputs flag the same voxels.",
        images=[embed(curves)],
    )
    yield from trust_sections(report.comparisons, scores, names)
    first, *others = report.comparisons
    tested = [comparison for comparison in others if comparison.split == Split.TEST]
    for comparison in [first, *tested[:_MAX_MAPPED_TEST_SUBJECTS]]:
        if comparison.grid.is_image:
            yield maps_section(comparison, names, draw=model_maps)


def _difference_table(differences: Sequence[PairedTest]) -> Table:
    table = [["subjects", "model", "mean difference", "better in", "p"]]
    for d in differences:
        if d.split and d.target == STANDARDISED:
            mean, better = f"{d.mean_difference:+.3f}", f"{d.n_lower} of {d.n_subjects}"
            p_value = format_number(d.p_value, ".2g")
            table.append([SPLIT_NAMES[d.split], d.model, mean, better, p_value])
    return table


def _region_table(report: ModelComparisonReport) -> Table:
    scores = score_table(report.scores, report.names, regions=True)
    summary = summarise_scores(scores, ["split", "region", "model"])
    errors, coverage, flagged = (pivot(summary[key]) for key in ("error", "coverage", "flagged"))
    table = [["subjects", "region", *scores["model"].unique()]]
    for key, own in errors.items():
        cells = [
            f"{own[m]:.2f} / {format_share(coverage[key][m])} / {format_share(flagged[key][m])}"
            for m in table[0][2:]
        ]
        table.append([SPLIT_NAMES[key[0]], key[1], *cells])
    return table
