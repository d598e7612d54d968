"""Figures that set many models side by side."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cestlearn.evaluation.metrics import Comparison, Score, standardised_error
from cestlearn.evaluation.model_comparison import NO_DISTURBANCE, Robustness
from cestlearn.evaluation.splits import SPLIT_NAMES
from cestlearn.evaluation.trials import finite_mean
from cestlearn.plot.figures import new_figure
from cestlearn.plot.slices import Slicer, style_of, title_of

_DISTURBANCES = {
    "noise": "added noise (SD in Z)",
    "b0_shift": "added B0 shift (ppm)",
    "frame": "share of one frame's signal lost",
}


def errors_by_subject(scores: Sequence[Score], names: Sequence[str]) -> Figure:
    """One row for each model, and one mark for each subject."""
    models = list(dict.fromkeys(entry.model for entry in scores))
    groups: dict[tuple[str, str], list[Score]] = {}
    for entry in scores:
        groups.setdefault((entry.subject, entry.model), []).append(entry)
    figure = new_figure(10, 0.32 * len(models) + 1.3)
    axes = figure.add_subplot()
    for number, (split, label) in enumerate(SPLIT_NAMES.items()):
        if own := [group for group in groups.values() if group[0].split == split]:
            errors = [standardised_error(group, names) for group in own]
            rows = [models.index(group[0].model) for group in own]
            axes.plot(errors, rows, f"C{number}{'osx+'[number]}", fillstyle="none", label=label)
    axes.set_yticks(range(len(models)), models, parse_math=False)
    axes.set_ylim(len(models) - 0.5, -0.5)
    low, high = axes.dataLim.intervalx
    if 0 < 20 * low < high:  # One diverged model must not flatten the rest.
        axes.set_xscale("log")
    else:
        axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
    axes.set_xlabel("standardised error of each subject")
    axes.grid(color="0.9")
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    return figure


def robustness_curves(rows: Sequence[Robustness]) -> Figure:
    kinds = [k for k in _DISTURBANCES if any(row.disturbance == k for row in rows)] or ["noise"]
    figure = new_figure(3.4 * len(kinds) + 1.8, 5.6)
    panels = figure.subplots(2, len(kinds), sharex="col", squeeze=False)
    for (top, bottom), kind in zip(panels.T, kinds, strict=True):
        for model in dict.fromkeys(row.model for row in rows):
            own = [r for r in rows if r.model == model and r.disturbance in (kind, NO_DISTURBANCE)]
            levels = sorted({row.level for row in own})
            for axes, measure in ((top, "error"), (bottom, "flagged")):
                means = [
                    finite_mean([getattr(r, measure) for r in own if r.level == n]) for n in levels
                ]
                axes.plot(levels, means, ".-", label=model)
        top.set_ylim(bottom=0)
        bottom.set(xlabel=_DISTURBANCES[kind], ylim=(-0.03, 1.03))
        bottom.yaxis.set_major_formatter(PercentFormatter(1))
        bottom.locator_params("x", nbins=5)
    panels[0, 0].set_ylabel("standardised error")
    panels[1, 0].set_ylabel("flagged")
    figure.legend(*top.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def model_maps(slicer: Slicer, comparison: Comparison, names: Sequence[str]) -> Figure:
    """One row for each target: the fit, then each model."""
    fit = comparison.references["fit"]
    shown = {"fit": fit} | {
        f"{p.model}\n({p.n_inputs} inputs)": p.shown for p in comparison.predictions
    }
    figure = new_figure(1.4 * len(shown) + 1.2, 1.4 * max(slicer.aspect, 1.1) * len(names) + 0.5)
    panels = figure.subplots(len(names), len(shown), squeeze=False)
    for row, name in zip(panels, names, strict=True):
        style = style_of(name, fit[name])
        for axes, maps in zip(row, shown.values(), strict=True):
            image = slicer.show(axes, maps[name], *style)
        figure.colorbar(image, ax=row[-1], shrink=0.85)
        row[0].set_ylabel(title_of(name), fontsize=9)
    for axes, title in zip(panels[0], shown, strict=True):
        axes.set_title(title, fontsize=9)
    return figure
