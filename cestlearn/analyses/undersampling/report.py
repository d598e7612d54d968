"""The report of `analysis=undersampling`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from cestlearn.analyses.shared import Page
from cestlearn.analyses.undersampling.figures import errors_by_factor
from cestlearn.analyses.undersampling.records import LEARNED, Acceleration
from cestlearn.core.errors import listed
from cestlearn.evaluation.splits import SPLIT_NAMES
from cestlearn.models.card import ModelCard
from cestlearn.plot.labels import format_error, short_name
from cestlearn.report.experiment import maps_section
from cestlearn.report.methods.paragraph import number
from cestlearn.report.methods.training import lesion_sentences, selection_words
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed
from cestlearn.report.sensitivity import lowest_sensitivities
from cestlearn.report.tables import Table
from cestlearn.settings.analyses import Undersampling
from cestlearn.settings.learners import Selection


def write_undersampling_report(
    path: Path, page: Page, accelerations: Sequence[Acceleration], lesions: Iterable[Section]
) -> None:
    """Write the page that sets the fits of fewer offsets against the learned model.

    `lesions` are the sections on sensitivity and lesion contrast.
    """
    text = (
        "The table gives the NRMSE against the fit of all offsets, as means over subjects. A "
        "pattern such as 011 is repeated along the ascending offsets, where 1 keeps an offset and "
        "0 drops it. The best pattern is the one with the lowest sum of these errors, in the "
        "subjects that are scored."
    )
    sections = [Section("Summary", text, summary_table(accelerations))]
    subjects = accelerations[0].learned
    for split in dict.fromkeys(comparison.split for comparison in subjects):
        figure = errors_by_factor(accelerations, split)
        sections.append(Section(f"Errors ({SPLIT_NAMES[split]})", images=[embed(figure)]))
    sections += lesions
    first = subjects[0]
    for acceleration in reversed(accelerations):
        best = acceleration.best_pattern(first.split)
        shown = [acceleration.learned[0], *(acceleration.fits[best][:1] if best else [])]
        predictions = tuple(comparison.predictions[0] for comparison in shown)
        both = replace(first, references={"fit": first.references["fit"]}, predictions=predictions)
        maps = maps_section(both, acceleration.names, folded=acceleration is not accelerations[-1])
        heading = f"Maps of {first.subject} at R = {acceleration.factor:g}"
        sections.append(replace(maps, heading=heading))
    page.write(path, sections)


def summary_table(accelerations: Sequence[Acceleration]) -> Table:
    """Tabulate the errors of the learned model and of the best pattern, at each factor."""
    names = accelerations[0].names
    table = [["subjects", "R", "model", "inputs", *map(short_name, names), "sensitivity"]]
    for split in dict.fromkeys(comparison.split for comparison in accelerations[0].learned):
        for acceleration in accelerations:
            best = acceleration.best_pattern(split)
            lowest = lowest_sensitivities(acceleration.responses)
            for key in [LEARNED, best] if best else [LEARNED]:
                example = next(s for s in acceleration.scores[key] if s.split == split)
                row = [SPLIT_NAMES[split], f"{acceleration.factor:g}", example.model]
                errors = map(format_error, names, acceleration.errors(key, split))
                sensitivity = lowest.get((split, example.model), "n/a")
                table.append([*row, str(example.n_inputs), *errors, sensitivity])
    return table


def undersampling_sentences(
    card: ModelCard, model: Selection, analysis: Undersampling, factors: Sequence[float]
) -> list[str]:
    """Describe the analysis for the methods paragraph."""
    when = "after" if analysis.correct_first else "before"
    return [
        f"The offsets were thinned out in regular patterns by factors of "
        f"{listed(list(map(number, factors)))}, {when} the corrections, and fitted again.",
        "For comparison, a linear projection [@linear] was trained on inputs that were reduced by "
        f"the same factors, selected by {selection_words(model.name)}.",
        *lesion_sentences(card, {model.name: model}),
    ]
