"""The report of `analysis=compare`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cestlearn.core.scan import headline_names
from cestlearn.evaluation.curves import STANDARDISED
from cestlearn.evaluation.lesion_contrast import KeptContrast
from cestlearn.evaluation.metrics import (
    Comparison,
    Score,
    mean_over,
    standardised_error,
    whole_mask,
)
from cestlearn.evaluation.model_comparison import BASELINE, Difference, Robustness, Timing
from cestlearn.evaluation.quality import Quality
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import SPLIT_NAMES, Split
from cestlearn.evaluation.trials import finite_mean
from cestlearn.models.card import ModelCard
from cestlearn.plot.labels import short_name
from cestlearn.plot.model_errors import errors_by_subject, model_maps, robustness_curves
from cestlearn.plot.slices import Slicer
from cestlearn.report.errors import error_table
from cestlearn.report.experiment import drawn_names, method_facts
from cestlearn.report.page import Section, embed, write_page
from cestlearn.report.quality import cohort_sections
from cestlearn.report.sensitivity import (
    MEANING,
    contrast_range,
    lesion_sections,
    lowest_sensitivity,
)
from cestlearn.report.tables import Table, format_share
from cestlearn.report.trust import trust_sections

_MAX_MAPPED_TEST_SUBJECTS = 3
_CLEARLY_WORSE = 1.05


@dataclass(frozen=True, eq=False)
class ModelComparisonReport:
    card: ModelCard
    comparisons: Sequence[Comparison]
    scores: Sequence[Score]
    timings: Sequence[Timing]
    robustness: Sequence[Robustness]
    responses: Sequence[Response]
    contrasts: Sequence[KeptContrast]
    differences: Sequence[Difference]
    steps: list[str]
    cautions: list[str]
    qualities: Sequence[Quality]

    @property
    def title(self) -> str:
        return "Linear or neural" + " (simulated data)" * self.card.simulated

    @property
    def names(self) -> tuple[str, ...]:
        return headline_names(self.card.target_names)

    @property
    def models(self) -> list[str]:
        return [prediction.model for prediction in self.comparisons[0].predictions]

    @property
    def split(self) -> Split:
        """The cross-validation, or without one the test subjects."""
        return self.comparisons[0].split

    def scores_of(self, model: str, split: Split, against: str = "fit") -> list[Score]:
        """Of the headline targets, over the whole mask."""
        wanted = (model, split)
        whole = whole_mask(self.scores, against)
        return [s for s in whole if (s.model, s.split) == wanted and s.target in self.names]

    @property
    def notes(self) -> list[str]:
        notes = [
            f"The error is standardised: the RMS over {', '.join(map(short_name, self.names))}, "
            "each in its standard deviation in training. It is against the fit, so copying the "
            "fit's noise lowers it too."
        ]
        if self.responses:
            notes.append(f"{MEANING} The table has each model's lowest.")
        own = [d for d in self.differences if (d.split, d.target) == (self.split, STANDARDISED)]
        best = min(own, key=lambda difference: difference.mean_difference, default=None)
        if best is None:
            return notes
        if best.mean_difference >= 0:
            return [*notes, "No model has a lower error than the linear one with every input."]
        test = "" if math.isnan(best.p_value) else f" (paired t test: p = {best.p_value:.2g})"
        return [
            *notes,
            f"{best.model} has the lowest error. It beats the linear model in {best.n_better} of "
            f"{best.n_subjects} subjects{test}.",
        ]


def summary_table(report: ModelComparisonReport) -> Table:
    table = [["subjects", "model", "inputs", "error", "of linear", "sensitivity"]]
    table[0] += [
        "contrast kept",
        "coverage",
        "flagged",
        "training",
        "100,000 voxels",
        *["against truth"] * report.card.simulated,
        "worse than linear for",
    ]
    for split in dict.fromkeys(comparison.split for comparison in report.comparisons):
        baseline = standardised_error(report.scores_of(BASELINE, split), report.names)
        subjects = {c.subject for c in report.comparisons if c.split == split}
        for model in report.models:
            scores = report.scores_of(model, split)
            error = standardised_error(scores, report.names)
            true = standardised_error(report.scores_of(model, split, "truth"), report.names)
            final = split == Split.TEST
            timings = [t for t in report.timings if (t.model, t.fold == "final") == (model, final)]
            table.append(
                [
                    SPLIT_NAMES[split],
                    model,
                    str(max(timing.n_inputs for timing in timings)),
                    f"{error:.3f}",
                    f"{error / baseline:.2f}" if baseline else "n/a",
                    lowest_sensitivity(report.responses, model, split),
                    contrast_range([c for c in report.contrasts if c.subject in subjects], model),
                    format_share(finite_mean([entry.coverage for entry in scores])),
                    format_share(finite_mean([entry.flagged for entry in scores]), 1),
                    f"{finite_mean([timing.training_s for timing in timings]):.2f} s",
                    f"{1000 * finite_mean([timing.prediction_s for timing in timings]):.0f} ms",
                    *[f"{true:.3f}"] * report.card.simulated,
                    " ".join(_worse_targets(report, model, split)),
                ]
            )
    return table


def _worse_targets(report: ModelComparisonReport, model: str, split: Split) -> Iterator[str]:
    """One target can win the overall error alone."""
    own, linear = (report.scores_of(name, split) for name in (model, BASELINE))
    for target in report.names:
        if mean_over(own, target, "rmse") > _CLEARLY_WORSE * mean_over(linear, target, "rmse"):
            yield short_name(target)


def write_compare_report(path: Path, report: ModelComparisonReport) -> None:
    names, scores = drawn_names(report.card.target_names), report.scores
    against_truth = error_table(scores, "truth")
    robustness = [entry for entry in report.robustness if entry.split == report.split]
    sections = [
        Section(
            "Summary",
            " ".join(report.notes)
            + " Coverage is that of the 90% intervals. Worse means by over 5%.",
            summary_table(report),
            [embed(errors_by_subject(whole_mask(scores), report.names))],
        ),
        *lesion_sections(report.responses, report.contrasts),
        Section(
            "Error against the fit",
            "NRMSE over the mask, or RMSE for a shift, as a mean over subjects.",
            error_table(scores, "fit"),
        ),
        *[Section("Error against the simulated truth", table=against_truth)]
        * report.card.simulated,
        Section(
            "Paired differences",
            "Each model's standardised error minus the linear model's, over subjects. Folds share "
            "training subjects, so p is too small. paired_tests.csv has each target.",
            _difference_table(report.differences),
        ),
        *_regions(report),
        Section(
            "Robustness",
            "Held-out voxels with more noise, with their spectra shifted up or down, or with one "
            "frame too dark. That frame is the one that hurts each model most. The reference is "
            "the fit of the undisturbed scan. Models with the same inputs flag the same voxels.",
            images=[embed(robustness_curves(robustness))],
        ),
        *trust_sections(report.comparisons, scores, names),
        *_maps(report.comparisons, names),
        *cohort_sections(report.qualities),
        Section("Method", items=method_facts(report.card, report.steps)),
    ]
    write_page(path, report.title, report.cautions, sections)


def _difference_table(differences: Sequence[Difference]) -> Table:
    return [["subjects", "model", "mean difference", "better in", "p"]] + [
        [
            SPLIT_NAMES[d.split],
            d.model,
            f"{d.mean_difference:+.3f}",
            f"{d.n_better} of {d.n_subjects}",
            "n/a" if math.isnan(d.p_value) else f"{d.p_value:.2g}",
        ]
        for d in differences
        if d.target == STANDARDISED
    ]


def _regions(report: ModelComparisonReport) -> Iterator[Section]:
    if not any(comparison.regions for comparison in report.comparisons):
        return
    groups: dict[tuple[str, str], dict[str, list[Score]]] = {}
    for s in report.scores:
        if s.against == "fit" and s.target in report.names:
            groups.setdefault((SPLIT_NAMES[s.split], s.region), {}).setdefault(s.model, []).append(
                s
            )
    table = [["subjects", "region", *report.models]]
    for labels, by_model in groups.items():
        cells = [
            f"{standardised_error(own, report.names):.2f} / "
            f"{format_share(finite_mean([entry.coverage for entry in own]))} / "
            f"{format_share(finite_mean([entry.flagged for entry in own]))}"
            for own in (by_model.get(model, []) for model in report.models)
        ]
        table.append([*labels, *cells])
    yield Section("Regions", "Standardised error / coverage / share flagged.", table)


def _maps(comparisons: Sequence[Comparison], names: Sequence[str]) -> Iterator[Section]:
    tested = [comparison for comparison in comparisons[1:] if comparison.split == Split.TEST]
    for comparison in [comparisons[0], *tested[:_MAX_MAPPED_TEST_SUBJECTS]]:
        if comparison.grid.is_image:
            slicer = Slicer(comparison.grid)
            yield Section(
                f"Maps of {comparison.subject} ({SPLIT_NAMES[comparison.split]})",
                slicer.caption,
                images=[embed(model_maps(slicer, comparison, names))],
            )
