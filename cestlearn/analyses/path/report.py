"""The report of `analysis=path`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from pathlib import Path

from cestlearn.analyses.path.figures import STYLES, error_curves, retained_chart, sensitivity_curves
from cestlearn.analyses.path.records import Curve, by_split, mean_error
from cestlearn.analyses.shared import HeldOutReport, Page
from cestlearn.evaluation.error_measures import STANDARDISED
from cestlearn.evaluation.metrics import whole_mask
from cestlearn.evaluation.splits import SPLIT_NAMES
from cestlearn.plot import training as plots
from cestlearn.plot.labels import format_error, short_name
from cestlearn.report.errors import region_table
from cestlearn.report.experiment import SUBJECT_ROLES, drawn_names, maps_section
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed
from cestlearn.report.sensitivity import MEANING, lesion_sections, lowest_sensitivities
from cestlearn.report.tables import Table


@dataclass(frozen=True, eq=False)
class PathReport(HeldOutReport):
    """Everything that `analysis=path` has measured. Models are "linear" or "<method> <size>"."""

    driving: list[str]
    """The targets that drive the selection."""
    sizes: list[int]
    """The sizes in `comparisons`, maps and tables. `curves` and `responses` have every size."""
    curves: Sequence[Curve]
    retained: Mapping[str, Mapping[int, list[int]]]
    """The inputs by method and size, selected on all training subjects."""


def write_path_report(path: Path, page: Page, report: PathReport) -> None:
    """Write the page of errors, sensitivity and retained inputs at each size."""
    page.write(path, _sections(report))


def _sections(report: PathReport) -> Iterator[Section]:
    names = drawn_names(report.card.target_names)
    text = (
        "The table gives the NRMSE against the fit in held-out subjects, as means over them. The "
        f"standardised error is the RMS over {', '.join(report.driving)}, each in standard "
        "deviations of the training data. The ratio of scan time includes the frames that "
        "normalise the scan, but not the B1 maps."
    )
    yield Section("Summary", " ".join([text, *report.notes]), summary_table(report))
    for split, by_method in by_split(report.curves).items():
        text = (
            "Each fold of the cross-validation makes its own selection. The dashed line is the "
            "linear model with all inputs."
        )
        figure = error_curves(by_method, [*names, STANDARDISED])
        yield Section(f"Errors ({SPLIT_NAMES[split]})", text, images=[embed(figure)])
    if report.responses:
        text = f"{MEANING} Below the dotted line, a trained model leaves that pool's maps out."
        figure = sensitivity_curves(report.responses)
        yield Section("Sensitivity at each size", text, images=[embed(figure)])
    shown = {prediction.model for prediction in report.comparisons[0].predictions}
    yield from lesion_sections([r for r in report.responses if r.model in shown], report.contrasts)
    for position, (method, retained) in enumerate(report.retained.items()):
        yield Section(
            f"Inputs at each size: {STYLES[method][1]}",
            "These inputs were selected on all training subjects. selections.csv lists them.",
            images=[embed(retained_chart(report.card.protocol, retained))],
            folded=position > 1,
        )
    yield from _examples(report, names)
    text = (
        "The errors are measured against the fit. A lesion can vanish while the whole mask's "
        "error hardly moves."
    )
    yield Section("Subjects and regions", text, region_table(report.scores), folded=True)


def summary_table(report: PathReport) -> Table:
    """Tabulate each method's errors, sensitivity and kept contrast at the shown sizes."""
    names = drawn_names(report.card.target_names)
    header = ["subjects", "model", "size", "inputs", "time ratio", *map(short_name, names)]
    table = [[*header, STANDARDISED, "sensitivity", "contrast kept"]]
    every = list(range(len(report.card.protocol.inputs)))
    lowest = lowest_sensitivities(report.responses)
    for split, by_method in by_split(report.curves).items():
        contrasts = report.contrast_ranges(split)
        for method, curves in by_method.items():
            for size in curves[0].sizes if method == "linear" else report.sizes:
                inputs = every if method == "linear" else report.retained.get(method, {}).get(size)
                ratio = report.card.time_ratio(inputs) if inputs else None
                at = curves[0].sizes.index(size)
                errors = [float(mean_error(curves, name)[:, at].mean()) for name in names]
                standardised = float(mean_error(curves, STANDARDISED)[:, at].mean())
                label = method if method == "linear" else f"{method} {size}"
                row = [SPLIT_NAMES[split], method, str(size), str(len(inputs or range(size)))]
                row += [f"{ratio:.2f}" if ratio else "", *map(format_error, names, errors)]
                row += [f"{standardised:.3f}", lowest.get((split, label), "n/a")]
                table.append([*row, contrasts.get(label, "n/a")])
    return table


def _examples(report: PathReport, names: Sequence[str]) -> Iterator[Section]:
    """Yield the maps and scatter plots of each split's first subject, by each method."""
    firsts = [next(group) for _, group in groupby(report.comparisons, lambda c: c.split)]
    for whole, method in product(firsts, report.retained):
        shown = [p for p in whole.predictions if p.model.split()[0] in ("linear", method)]
        fit_only = {"fit": whole.references["fit"]}
        comparison = replace(whole, references=fit_only, predictions=tuple(shown))
        scores = [entry for entry in whole_mask(report.scores) if entry.subject == whole.subject]
        maps = maps_section(comparison, names) if whole.grid.is_image else Section("")
        yield Section(
            f"{STYLES[method][1]} in the {SUBJECT_ROLES[whole.split]} {whole.subject}",
            maps.text,
            images=[*maps.images, embed(plots.scatter([comparison], scores, names))],
            folded=len(report.retained) > 2,
        )
