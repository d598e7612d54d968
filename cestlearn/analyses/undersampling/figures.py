"""The figure of errors against the reduction factor."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from cestlearn.analyses.shared import label_errors
from cestlearn.analyses.undersampling.records import LEARNED, Acceleration
from cestlearn.evaluation.splits import Split
from cestlearn.plot.axes_grid import legend_on_top, wrapped_axes


def errors_by_factor(accelerations: Sequence[Acceleration], split: Split) -> Figure:
    """Draw each target's error for every pattern, the best pattern and the learned model."""
    names, model = accelerations[0].names, accelerations[0].learned[0].predictions[0].model
    learned = [(a.factor, a.errors(LEARNED, split)) for a in accelerations]
    every = [(a.factor, a.errors(pattern, split)) for a in accelerations for pattern in a.fits]
    best = [(a.factor, a.errors(p, split)) for a in accelerations if (p := a.best_pattern(split))]
    figure, panels = wrapped_axes(len(names), 4, (215, 230), legend=True)
    for index, (axes, name) in enumerate(zip(panels, names, strict=True)):
        for points, style, label in (
            (every, "k.", "fit, each pattern"),
            (best, "C0o-", "fit, best pattern"),
            (learned, "C1o-", model),
        ):
            axes.plot([r for r, _ in points], [e[index] for _, e in points], style, label=label)
        label_errors(axes, name)
        axes.set(xticks=[r for r, _ in learned], xlabel="reduction factor R")
    legend_on_top(axes)
    return figure
