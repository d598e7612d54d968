"""Figures of the `sweep_means` of KALE's clustering."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from cestlearn.analyses.clustering.records import MEASURES
from cestlearn.plot.axes_grid import axes_grid


def measures_over_k(means: pd.DataFrame) -> Figure:
    """Draw each measure against K."""
    figure, panels = axes_grid((1, 4), (215, 190))
    for axes, (measure, (label, _)) in zip(panels.flat, MEASURES.items(), strict=True):
        axes.plot(means.index.get_level_values("k"), means[measure], "o-")
        axes.set(xlabel="K", title=label)
        axes.ticklabel_format(axis="y", useOffset=False)
        if measure in ("n_clusters", "seconds"):
            axes.set_ylim(0, 1.1 * means[measure].max())
    return figure


def measures_over_ratios(means: pd.DataFrame) -> Figure:
    """Draw each measure as an image over R_S and R_N."""
    (k,) = means.index.unique("k")
    figure, panels = axes_grid((2, 2), (460, 280), gaps=(100, 85))
    for axes, (measure, (label, _)) in zip(panels.flat, MEASURES.items(), strict=True):
        values = means[measure][k].unstack()
        image = axes.imshow(values, origin="lower", aspect="auto")
        figure.colorbar(image, format=ScalarFormatter(useOffset=False))
        axes.set_xticks(range(values.shape[1]), [f"{r_n:g}" for r_n in values.columns])
        axes.set_yticks(range(values.shape[0]), [f"{r_s:g}" for r_s in values.index])
        axes.set(xlabel="R_N", ylabel="R_S", title=f"{label}, K = {k}")
    return figure
