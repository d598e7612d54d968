"""The reports of `train` and `evaluate`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from cestlearn.core.cautions import CestWarning
from cestlearn.core.map_names import headline_names
from cestlearn.core.protocol import FRAME
from cestlearn.evaluation.lesion_contrast import KeptContrast
from cestlearn.evaluation.metrics import Comparison, Score, whole_mask
from cestlearn.evaluation.quality import Quality
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import SPLIT_NAMES, Split
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.plot import training as plots
from cestlearn.plot.comparisons import comparison_maps
from cestlearn.plot.labels import level_name, marked_title
from cestlearn.plot.slices import Slicer
from cestlearn.report.errors import error_table, region_table
from cestlearn.report.methods.paragraph import counted, methods_section
from cestlearn.report.methods.training import learner_sentences, scoring_sentences, target_sentences
from cestlearn.report.page import Section, write_page
from cestlearn.report.pictures import embed
from cestlearn.report.quality import cohort_sections
from cestlearn.report.savings import savings_sentence, stability_sentence
from cestlearn.report.sensitivity import lesion_sections
from cestlearn.report.trust import trust_sections
from cestlearn.settings.experiments import Train
from cestlearn.settings.learners import Linear

_MAPS_PER_SPLIT = 6
_MAX_DRAWN_TARGETS = 10
SUBJECT_ROLES = {
    Split.LEFT_OUT: "left-out subject",
    Split.BLOCKED: "held-out blocks of the subject",
    Split.TEST: "test subject",
    Split.TRAINED_ON: "training subject",
}
"""What headings call a subject of each split, before its name."""


@dataclass(frozen=True, eq=False)
class ExperimentReport:
    """Everything that the report of `train` or `evaluate` shows, besides the scores."""

    title: str
    card: ModelCard
    models: Mapping[str, Model]
    """The final models: "linear" first, then the one that the card names."""
    comparisons: Sequence[Comparison]
    simulated: bool
    steps: Sequence[Sequence[str]]
    """What was done to each subject before its fit."""
    cautions: Sequence[CestWarning]
    qualities: Sequence[Quality]
    responses: Sequence[Response]
    contrasts: Sequence[KeptContrast]
    fold_inputs: Sequence[list[int]] = ()
    history: Sequence[Mapping[str, float]] = ()
    """The final network's epochs, or the final rowLASSO model's proximal steps."""
    settings: Train | None = None
    """The settings of a run that has trained its models itself."""

    @property
    def selects(self) -> bool:
        """Whether the final model selects among the inputs."""
        model = self.models[self.card.name]
        if model.is_linear:
            return self.card.name != "linear"
        return len(model.inputs) < len(self.card.protocol.inputs)

    @property
    def reference(self) -> str:
        """What the errors are measured against, in words."""
        return f"the {self.card.pools.title} fit" if self.card.pools else "the given targets"

    @property
    def notes(self) -> list[str]:
        """The sentences on what the selection saves, and on how stable it is."""
        if not self.selects:
            return []
        notes = [savings_sentence(self.card, self.models[self.card.name].inputs)]
        if self.fold_inputs:
            notes.append(stability_sentence(self.card, self.fold_inputs))
        return notes


def write_experiment_report(
    path: Path, report: ExperimentReport, scores: Sequence[Score], fit_scores: Sequence[Score]
) -> None:
    """Write the page. `fit_scores` are the fit's own errors against a simulated truth."""
    card = report.card
    names = drawn_names(card.target_names)
    sections = [
        *_errors(scores, fit_scores, report.reference),
        *lesion_sections(report.responses, report.contrasts),
        *trust_sections(report.comparisons, scores, names),
        *_subjects(report.comparisons, scores, names),
    ]
    if report.history:
        sections.append(_training(report.history))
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
        text = "The errors are measured against the fit. metrics.csv has every target."
        sections.append(Section("Subjects and regions", text, region_table(scores), folded=True))
    sections += [*cohort_sections(report.qualities), _methods(report)]
    write_page(path, marked_title(report.title, report.simulated), report.cautions, sections)


def drawn_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Choose the targets that figures show: the first ten of the headline maps."""
    return headline_names(names)[:_MAX_DRAWN_TARGETS]


def _methods(report: ExperimentReport) -> Section:
    card, trained = report.card, report.settings
    sentences = target_sentences(card, report.qualities, report.steps)
    if trained:
        chosen = {Linear.name: trained.baseline, card.name: trained.model}
        sizes = {label: len(model.inputs) for label, model in report.models.items()}
        sentences += learner_sentences(card, chosen, sizes, trained.trainer)
    else:
        sentences.append(
            f"The model {card.name}, which had been trained on "
            f"{counted(card.n_training_subjects, 'subject')}, was applied unchanged."
        )
    splits = {comparison.split for comparison in report.comparisons}
    return methods_section([*sentences, *scoring_sentences(splits)])


def maps_section(
    comparison: Comparison,
    names: Sequence[str],
    folded: bool = False,
    draw: Callable[[Slicer, Comparison, Sequence[str]], Figure] = comparison_maps,
) -> Section:
    """Show one slice of a subject's maps of `names`, beside their references."""
    slicer = Slicer(comparison.grid)
    heading = f"Maps of the {SUBJECT_ROLES[comparison.split]} {comparison.subject}"
    figure = draw(slicer, comparison, names)
    return Section(heading, slicer.caption, images=[embed(figure)], folded=folded)


def _errors(
    scores: Sequence[Score], fit_scores: Sequence[Score], reference: str
) -> Iterator[Section]:
    if scores:
        yield Section(
            f"Error against {reference}",
            "NRMSE is the root mean square error over the mask, divided by the reference's mean. "
            "For a shift in ppm, the RMSE itself is given. Each value is a mean over subjects.",
            error_table(scores),
        )
        yield Section(
            "Variance explained",
            "R² is the share of the variance of the fit's map that a model explains. At 0, the "
            "model does no better than a map that has the subject's mean in every voxel. Noise in "
            "the fit lowers it too.",
            error_table(scores, measure="r_squared"),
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
            yield maps_section(comparison, names, folded=position > 0)


def _training(history: Sequence[Mapping[str, float]]) -> Section:
    if "active_inputs" in history[0]:
        text = (
            "This is the training of the final model, which starts from weights of zero and "
            "selects its inputs in small steps. The retained inputs are then fitted again without "
            "a penalty."
        )
        figure = plots.progress(history, "step", ("loss", "active_inputs"))
    else:
        kept = min(history, key=lambda row: row["validation_error"])["epoch"]
        text = "The final network, before its refit on all training subjects. "
        text += f"Epoch {kept:g} is kept."
        figure = plots.progress(history, "epoch", ("training_loss", "validation_error"))
    return Section("Training", text, images=[embed(figure)])


def _retained(report: ExperimentReport) -> Section:
    protocol, retained = report.card.protocol, report.models[report.card.name].inputs
    items = [
        f"{'offsets' if b1_ut is None else level_name(b1_ut)}: "
        + (", ".join(f"{w:g}" for column, w in offsets.items() if column in retained) or "none")
        for b1_ut, offsets in protocol.levels.items()
    ]
    if maps := [protocol.inputs[i].kind for i in retained if protocol.inputs[i].kind != FRAME]:
        items.append(f"{'maps' if protocol.levels else 'inputs'}: {', '.join(maps)}")
    text = " ".join(report.notes)
    if not protocol.levels:
        return Section("Retained inputs", text, items=items)
    mean_input = report.models["linear"].input_mean
    figure = plots.retained_offsets(protocol, mean_input, retained, report.fold_inputs)
    text += " These offsets are in ppm. `cestlearn export` writes the lists for the scanner."
    return Section("Retained offsets", text, items=items, images=[embed(figure)])
