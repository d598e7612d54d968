"""Figures that compare linear and neural models."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cestlearn.analyses.compare.records import NO_DISTURBANCE, Robustness
from cestlearn.evaluation.metrics import Comparison
from cestlearn.evaluation.summaries import finite_means, table_of
from cestlearn.plot.figures import new_figure
from cestlearn.plot.grid import map_grid
from cestlearn.plot.labels import title_of
from cestlearn.plot.panels import Scale
from cestlearn.plot.slices import Slicer, style_of

_DISTURBANCES = {
    "noise": "added noise (SD in Z)",
    "b0_shift": "added B0 shift (ppm)",
    "frame": "share of one frame's signal lost",
}


def robustness_curves(rows: Sequence[Robustness]) -> Figure:
    """Draw each model's error and flagged share against the level of each disturbance."""
    table = table_of(rows, Robustness)
    kinds = [kind for kind in _DISTURBANCES if kind in set(table["disturbance"])] or ["noise"]
    figure = new_figure(3.4 * len(kinds) + 1.8, 5.6)
    panels = figure.subplots(2, len(kinds), sharex="col", squeeze=False)
    for (top, bottom), kind in zip(panels.T, kinds, strict=True):
        shown = table[table["disturbance"].isin([kind, NO_DISTURBANCE])]
        for model, own in shown.groupby("model", sort=False):
            means = finite_means(own, ["level"]).sort_index()
            top.plot(means["error"], ".-", label=model)
            bottom.plot(means["flagged"], ".-")
        top.set_ylim(bottom=0)
        bottom.set(xlabel=_DISTURBANCES[kind], ylim=(-0.03, 1.03))
        bottom.yaxis.set_major_formatter(PercentFormatter(1))
        bottom.locator_params("x", nbins=5)
    panels[0, 0].set_ylabel("standardised error")
    panels[1, 0].set_ylabel("flagged")
    figure.legend(*top.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def model_maps(slicer: Slicer, comparison: Comparison, names: Sequence[str]) -> Figure:
    """Draw one row for each target: the fit, then each model on the fit's scale."""
    shown = {"fit": comparison.references["fit"]}
    shown |= {f"{p.model}\n({p.n_inputs} inputs)": p.shown for p in comparison.predictions}
    scales = {name: Scale(*style_of(name, shown["fit"][name])) for name in names}
    rows = [[slicer.panel(maps[name], scales[name]) for maps in shown.values()] for name in names]
    return map_grid(rows, list(shown), list(map(title_of, names)))
