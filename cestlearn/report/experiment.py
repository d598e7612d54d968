"""The reports of `train` and `evaluate`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cestlearn.core.protocol import FRAME
from cestlearn.core.scan import headline_names
from cestlearn.evaluation.lesion_contrast import KeptContrast
from cestlearn.evaluation.metrics import Comparison, Score, whole_mask
from cestlearn.evaluation.quality import Quality
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import SPLIT_NAMES
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.plot import training as plots
from cestlearn.plot.comparisons import comparison_maps
from cestlearn.plot.labels import level_name
from cestlearn.plot.slices import Slicer
from cestlearn.report.errors import error_table, region_table
from cestlearn.report.page import Section, embed, write_page
from cestlearn.report.quality import cohort_sections
from cestlearn.report.savings import savings_sentence, stability_sentence
from cestlearn.report.sensitivity import lesion_sections
from cestlearn.report.trust import trust_sections

_MAPS_PER_SPLIT = 6
_MAX_DRAWN_TARGETS = 10


@dataclass(frozen=True, eq=False)
class ExperimentReport:
    title: str
    card: ModelCard
    models: Mapping[str, Model]
    """The final models: "linear" first, then the one that the card names."""
    comparisons: Sequence[Comparison]
    simulated: bool
    steps: list[str]
    cautions: list[str]
    qualities: Sequence[Quality]
    responses: Sequence[Response]
    contrasts: Sequence[KeptContrast]
    fold_inputs: Sequence[list[int]] = ()
    history: Sequence[Mapping[str, float]] = ()
    """The final network's epochs, or the final rowLASSO model's proximal steps."""

    @property
    def selects(self) -> bool:
        model = self.models[self.card.name]
        if isinstance(model, LinearProjection):
            return self.card.name != "linear"
        return len(model.inputs) < len(self.card.protocol.inputs)

    @property
    def reference(self) -> str:
        return "the Lorentzian fit" if self.card.pools else "the given targets"

    @property
    def notes(self) -> list[str]:
        """What the selection saves, and how stable it is."""
        if not self.selects:
            return []
        inputs = self.models[self.card.name].inputs
        notes = [savings_sentence(self.card, inputs)]
        return notes + (
            [stability_sentence(self.card, self.fold_inputs)] if self.fold_inputs else []
        )


def write_experiment_report(
    path: Path, report: ExperimentReport, scores: Sequence[Score], fit_scores: Sequence[Score]
) -> None:
    """`fit_scores` are the conventional fit's errors against the truth, where that is known."""
    card = report.card
    names = drawn_names(card.target_names)
    sections = [
        *_errors(scores, fit_scores, report.reference),
        *lesion_sections(report.responses, report.contrasts),
        *trust_sections(report.comparisons, scores, names),
        *_subjects(report.comparisons, scores, names),
    ]
    if report.history and isinstance(report.models[card.name], LinearProjection):
        text = "The final model's proximal steps, from weights of zero. A refit follows them."
        sections.append(Section("Training", text, images=[embed(plots.steps(report.history))]))
    elif report.history:
        text = "The final network, before its refit on all training subjects."
        sections.append(Section("Training", text, images=[embed(plots.learning(report.history))]))
    if card.protocol.levels:
        text = (
            "The change in each target per unit of Z, for the linear models trained on all "
            "training subjects. The weights of B1 maps are not drawn."
        )
        linear = {n: m for n, m in report.models.items() if isinstance(m, LinearProjection)}
        figure = plots.coefficients(card, linear, names)
        sections.append(Section("Coefficients", text, images=[embed(figure)]))
    if report.selects:
        sections.append(_retained(report))
    if scores:
        text = "Errors against the fit. metrics.csv has every target."
        sections.append(Section("Subjects and regions", text, region_table(scores), folded=True))
    sections += cohort_sections(report.qualities)
    sections.append(Section("Method", items=method_facts(card, report.steps)))
    write_page(
        path, report.title + " (simulated data)" * report.simulated, report.cautions, sections
    )


def drawn_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return headline_names(names)[:_MAX_DRAWN_TARGETS]


def method_facts(card: ModelCard, steps: Sequence[str]) -> list[str]:
    n_inputs, n_targets = len(card.protocol.inputs), len(card.target_names)
    trained_on = f"Trained on: {', '.join(card.training_subjects)}"
    if card.pools is None:
        return [trained_on, f"Matrices with {n_inputs} inputs and {n_targets} targets (the 'fit')"]
    return [
        trained_on,
        f"Inputs: {n_inputs}, normalised ({card.normalisation}) but uncorrected",
        f"FitSettings: {n_targets}, from a {card.target_settings['method']} fit of "
        f"{card.target_settings['pools']}",
        f"Before the first subject's fit: {'; '.join(steps) or 'no corrections'}",
    ]


def _errors(
    scores: Sequence[Score], fit_scores: Sequence[Score], reference: str
) -> Iterator[Section]:
    if scores:
        yield Section(
            f"Error against {reference}",
            "NRMSE is the root mean square error over the mask, divided by the reference's mean. "
            "A shift in ppm has its RMSE. Each figure is a mean over subjects.",
            error_table(scores, "fit"),
        )
        yield Section(
            "Variance explained",
            "R² against the fit. At 0, a model does no better than each subject's mean. Noise in "
            "the fit lowers it too.",
            error_table(scores, "fit", "r_squared"),
        )
    if fit_scores:
        yield Section(
            "Error against the simulated truth",
            "The truth is the fit of the noise-free spectrum, without B0 or B1 errors.",
            error_table([*fit_scores, *scores], "truth"),
        )


def _subjects(
    comparisons: Sequence[Comparison], scores: Sequence[Score], names: Sequence[str]
) -> Iterator[Section]:
    for split, label in SPLIT_NAMES.items():
        group = [comparison for comparison in comparisons if comparison.split == split]
        if not group:
            continue
        own = [entry for entry in whole_mask(scores) if entry.split == split]
        text = f"A random sample of the voxels of {', '.join(c.subject for c in group)}."
        images = [comparison for comparison in group if comparison.grid.is_image]
        if len(images) > _MAPS_PER_SPLIT:
            text += f" Maps follow for the first {_MAPS_PER_SPLIT}. The maps folder has them all."
        figure = embed(plots.scatter(group, own, names))
        yield Section(f"Prediction against fit ({label})", text, images=[figure])
        for position, comparison in enumerate(images[:_MAPS_PER_SPLIT]):
            slicer = Slicer(comparison.grid)
            yield Section(
                f"Maps of {comparison.subject} ({label})",
                slicer.caption,
                images=[embed(comparison_maps(slicer, comparison, names))],
                folded=position > 0,
            )


def _retained(report: ExperimentReport) -> Section:
    protocol, retained = report.card.protocol, report.models[report.card.name].inputs
    items = [
        f"{level_name(b1_ut)}: "
        + (", ".join(f"{w:g}" for column, w in offsets.items() if column in retained) or "none")
        for b1_ut, offsets in protocol.levels.items()
    ]
    if maps := [protocol.inputs[i].kind for i in retained if protocol.inputs[i].kind != FRAME]:
        items.append(f"{'maps' if protocol.levels else 'inputs'}: {', '.join(maps)}")
    text = " ".join(report.notes)
    if not protocol.levels:
        return Section("Retained inputs", text, items=items)
    mean_input = report.models["linear"].input_mean
    return Section(
        "Retained offsets",
        f"{text} These offsets are in ppm. `cestlearn export` writes the lists for the scanner.",
        items=items,
        images=[embed(plots.retained_offsets(protocol, mean_input, retained, report.fold_inputs))],
    )
