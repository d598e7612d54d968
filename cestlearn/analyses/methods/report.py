"""The report that compares fitting methods."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from torch import Tensor

from cestlearn.core.scan import Grid
from cestlearn.evaluation.quality import Quality
from cestlearn.evaluation.trials import PairedTest, Trial, finite_mean
from cestlearn.plot.figures import new_figure
from cestlearn.plot.labels import short_name
from cestlearn.plot.slices import Slicer, value_range
from cestlearn.report.page import Section, embed, write_page
from cestlearn.report.quality import cohort_sections
from cestlearn.report.tables import Table

_LABELS = {
    "seconds": ("time (s)", ".3f"),
    "iterations": ("iterations", ".1f"),
    "r_squared": ("R²", ".4f"),
    "nrmse": ("NRMSE", ".1%"),
    "contrast_kept": ("contrast kept", ".0%"),
    "contrast": ("contrast", ".4f"),
    "cov": ("COV", ".3f"),
    "cnr": ("CNR", ".2f"),
}
_OF_THE_FIT = ("seconds", "iterations", "r_squared")
_EXPLANATION = (
    "Means over subjects, on the voxels that every method could fit. COV is taken in the healthy "
    "region, and CNR between it and the lesion. Smoothing improves both, so read them beside the "
    "contrast, which is the lesion's mean minus the healthy region's."
)
_WITH_TRUTH = (
    "The truth is the fit of the noise-free spectra. The contrast kept is a share of the truth's, "
    "and is left out where that is under 10%."
)


@dataclass(frozen=True, eq=False)
class Example:
    """One subject's maps, by method and name."""

    subject: str
    grid: Grid
    lesion: Tensor | None
    maps: Mapping[str, Mapping[str, Tensor]]


def write_methods_report(
    path: Path,
    title: str,
    cautions: list[str],
    trials: Sequence[Trial],
    tests: Sequence[PairedTest],
    examples: Mapping[tuple[str, float], Example],
    qualities: Sequence[Quality],
) -> None:
    clean, example = _where(trials, added_noise=0), examples["none", 0]
    slicer = Slicer(example.grid, example.lesion)
    text = f"{_EXPLANATION} {_WITH_TRUTH}" if _known(trials, ["nrmse"]) else _EXPLANATION
    sections = [
        Section("Summary", text, summary_table(trials)),
        Section(
            f"Maps of {example.subject}", slicer.caption, images=[embed(_maps(slicer, example))]
        ),
        Section("Measures", "Bars are means, and dots are subjects.", images=[embed(_bars(clean))]),
        *_noise_sections(trials, examples),
        Section(
            "All maps, with paired tests",
            f"Without added noise. In brackets, the p value of a paired t-test over subjects "
            f"against {trials[0].method}, uncorrected for multiple tests. Rows named ld are the "
            "Lorentzian difference, with the time of its own fit.",
            _full_table(clean, _where(tests, added_noise=0)),
            folded=True,
        ),
    ]
    write_page(path, title, cautions, [*sections, *cohort_sections(qualities)])


def summary_table(trials: Sequence[Trial]) -> Table:
    """The first map, at each level of the first kind of noise."""
    kinds = _distinct(trials, "noise_kind")[:2]
    shown = [t for t in _where(trials, map=trials[0].map) if t.noise_kind in kinds]
    measures = _known(shown, _LABELS)
    first = next((measure for measure in measures if measure not in _OF_THE_FIT), None)
    prefix = {first: f"{short_name(trials[0].map)}: "}
    table = [
        [f"{kinds[-1]} noise", "method", *(prefix.get(m, "") + _LABELS[m][0] for m in measures)]
    ]
    for noise in _distinct(shown, "added_noise"):
        for method in _distinct(shown, "method"):
            group = _where(shown, added_noise=noise, method=method)
            table.append([f"{noise:g}", method, *(_cell(group, measure) for measure in measures)])
    return table if len(kinds) > 1 else [row[1:] for row in table]


def _where(rows: Iterable[Any], **fields: object) -> list[Any]:
    return [row for row in rows if all(getattr(row, key) == v for key, v in fields.items())]


def _distinct(rows: Iterable[Any], field: str) -> list[Any]:
    return list(dict.fromkeys(getattr(row, field) for row in rows))


def _mean(trials: Iterable[Trial], measure: str) -> float:
    return finite_mean([getattr(trial, measure) for trial in trials])


def _known(trials: Sequence[Trial], measures: Iterable[str]) -> list[str]:
    return [measure for measure in measures if math.isfinite(_mean(trials, measure))]


def _cell(trials: Sequence[Trial], measure: str) -> str:
    value = _mean(trials, measure)
    return format(value, _LABELS[measure][1]) if math.isfinite(value) else "n/a"


def _full_table(trials: Sequence[Trial], tests: Sequence[PairedTest]) -> Table:
    measures = _known(trials, _LABELS)
    p_values = {
        (t.map, t.method, t.measure): f" ({t.p_value:.2g})" for t in tests if t.p_value >= 0
    }
    table = [["map", "method", *(_LABELS[measure][0] for measure in measures)]]
    for name in _distinct(trials, "map"):
        for method in _distinct(trials, "method"):
            group = _where(trials, map=name, method=method)
            cells = [_cell(group, m) + p_values.get((name, method, m), "") for m in measures]
            table.append([short_name(name), method, *cells])
    return table


def _maps(slicer: Slicer, example: Example) -> Figure:
    """One row per map and one column per method, on one scale."""
    first = next(iter(example.maps.values()))
    figure = new_figure(1.55 * len(example.maps) + 1.2, 1.6 * slicer.aspect * len(first) + 0.4)
    panels = figure.subplots(len(first), len(example.maps), squeeze=False)
    for row, (name, reference) in zip(panels, first.items(), strict=True):
        low, high = value_range(reference)
        limits = (low, high + 0.15 * (high - low))  # Room for the noise of the others.
        for axes, maps in zip(row, example.maps.values(), strict=True):
            image = slicer.show(axes, maps[name], limits, "viridis")
        figure.colorbar(image, ax=row[-1], shrink=0.85)
        row[0].set_ylabel(short_name(name), fontsize=9)
    for axes, method in zip(panels[0], example.maps, strict=True):
        axes.set_title(method, fontsize=10)
    return figure


def _bars(trials: Sequence[Trial]) -> Figure:
    """The fit's measures, then each map's. Contrast is drawn for the first map alone."""
    methods, names = _distinct(trials, "method"), _distinct(trials, "map")
    rows = [
        [(names[0], m) for m in (*_OF_THE_FIT, *_known(trials, ["contrast_kept", "contrast"])[:1])]
    ]
    rows += [[(name, m) for m in _known(trials, ("nrmse", "cov", "cnr"))] for name in names]
    rows = [row for row in rows if row]
    figure = new_figure(12, (0.22 * len(methods) + 0.7) * len(rows))
    for band, row in zip(figure.subfigures(len(rows), squeeze=False)[:, 0], rows, strict=True):
        panels = band.subplots(1, len(row), sharey=True, squeeze=False)[0]
        for axes, (name, measure) in zip(panels, row, strict=True):
            for position, method in enumerate(methods):
                group = _where(trials, map=name, method=method)
                values = [getattr(trial, measure) for trial in group]
                axes.plot(values, [position] * len(values), "k.", markersize=3)
                if measure == "r_squared":  # Its differences would vanish in bars from zero.
                    axes.plot(_mean(group, measure), position, f"C{position}|", ms=12, mew=3)
                else:
                    axes.barh(position, _mean(group, measure), color=f"C{position}")
            subject = "" if measure in _OF_THE_FIT else f"{short_name(name)}: "
            axes.set_title(subject + _LABELS[measure][0], fontsize=10)
            _style_scale(axes.xaxis, measure)
        panels[0].set_yticks(range(len(methods)), methods)
        panels[0].invert_yaxis()
    return figure


def _style_scale(axis: Axis, measure: str) -> None:
    axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if _LABELS[measure][1].endswith("%"):
        axis.set_major_formatter(PercentFormatter(1))


def _noise_sections(
    trials: Sequence[Trial], examples: Mapping[tuple[str, float], Example]
) -> Iterator[Section]:
    for kind in _distinct(trials, "noise_kind")[1:]:
        own = [trial for trial in trials if trial.noise_kind in ("none", kind)]
        levels = sorted(_distinct(own, "added_noise"))
        shown = min(levels[1:], key=lambda level: abs(level - 0.01))  # The paper's example.
        example = examples[kind, shown]
        slicer = Slicer(example.grid, example.lesion)
        yield Section(
            f"Added {kind.capitalize()} noise",
            f"Means over subjects, then the maps of {example.subject} at {shown:g}. Only pca and "
            "kale_groupwise change the Lorentzian difference, so the other ld curves coincide.",
            images=[embed(_noise_curves(own, levels)), embed(_maps(slicer, example))],
        )


def _noise_curves(trials: Sequence[Trial], levels: list[float]) -> Figure:
    names = _distinct(trials, "map")
    measures = _known(trials, ("nrmse", "contrast", "cov", "cnr")) or ["r_squared"]
    figure = new_figure(max(3 * len(measures), 9), 1.9 * len(names) + 0.6)
    panels = figure.subplots(len(names), len(measures), sharex=True, squeeze=False)
    for row, name in zip(panels, names, strict=True):
        for axes, measure in zip(row, measures, strict=True):
            for method in _distinct(trials, "method"):
                group = _where(trials, map=name, method=method)
                means = [_mean(_where(group, added_noise=level), measure) for level in levels]
                axes.plot(levels, means, ".-", label=method)
            axes.set_title(f"{short_name(name)}: {_LABELS[measure][0]}", fontsize=10)
            axes.locator_params(axis="x", nbins=4)
            _style_scale(axes.yaxis, measure)
    for axes in panels[-1]:
        axes.set_xlabel("added noise")
    handles, labels = panels[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    return figure
