"""Predicted maps beside their references."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cestlearn.core.scan import is_position, unit_of
from cestlearn.evaluation.metrics import Comparison
from cestlearn.plot.figures import new_figure
from cestlearn.plot.slices import Slicer, style_of, title_of, value_range

_PANEL, _GAP, _BAR, _MARGIN = 1.65, 0.08, 0.95, 0.45
"""In inches. A colour bar's room includes its labels."""


def comparison_maps(slicer: Slicer, comparison: Comparison, names: Sequence[str]) -> "Figure":
    """One row per target: the references, each prediction, and each prediction minus the fit."""
    fit = comparison.references["fit"]
    shown = {key: comparison.references[key] for key in sorted(comparison.references, reverse=True)}
    shown |= {f"{p.model}\n({p.n_inputs} inputs)": p.shown for p in comparison.predictions}
    figure, panels, bars = _map_grid(len(names), len(shown), len(comparison.predictions), slicer)
    for row, (left_bar, right_bar), name in zip(panels, bars, names, strict=True):
        style = style_of(name, fit[name])
        for axes, maps in zip(row, shown.values(), strict=False):
            image = slicer.show(axes, maps[name], *style)
        figure.colorbar(image, cax=left_bar)
        row[0].set_ylabel(title_of(name), fontsize=9)

        # Against the mean, as NRMSE is: a voxel's own value is near zero in CSF.
        mean = abs(float(fit[name].nanmean()))
        relative = mean > 0 and not is_position(name)
        scale = 100 / mean if relative else 1
        differences = [scale * (p.shown[name] - fit[name]) for p in comparison.predictions]
        middle = comparison.predictions[len(differences) // 2]
        limits = value_range(scale * (middle.maps[name] - fit[name]), symmetric=True)
        for axes, difference in zip(row[len(shown) :], differences, strict=True):
            image = slicer.show(axes, difference, limits, "RdBu_r")
        label = "% of the mean" if relative else unit_of(name)
        figure.colorbar(image, cax=right_bar, label=label)
    titles = [*shown, *(f"{p.model}\nminus fit" for p in comparison.predictions)]
    for axes, title in zip(panels[0], titles, strict=True):
        axes.set_title(title, fontsize=10)
    return figure


def _map_grid(
    n_rows: int, n_left: int, n_right: int, slicer: Slicer
) -> tuple["Figure", list[list["Axes"]], list[list["Axes"]]]:
    """Lay out two blocks of panels, each with a colour bar for every row.

    They are placed by hand, because matplotlib's layout takes longer than all the drawing.
    """
    step, panel_height = _PANEL + _GAP, _PANEL * max(slicer.aspect, 0.9)
    width = _MARGIN + (n_left + n_right) * step + 2 * _BAR
    height = _MARGIN + n_rows * (panel_height + _GAP)
    figure = new_figure(width, height)
    figure.set_layout_engine("none")

    def place(left: float, row: int, across: float, inset: float = 0) -> "Axes":
        bottom = _GAP + (n_rows - 1 - row) * (panel_height + _GAP) + inset
        up = panel_height - 2 * inset
        return figure.add_axes((left / width, bottom / height, across / width, up / height))

    lefts = [_MARGIN + n * step + (_BAR if n >= n_left else 0) for n in range(n_left + n_right)]
    ends = (lefts[n_left - 1] + step, lefts[-1] + step)
    panels = [[place(left, row, _PANEL) for left in lefts] for row in range(n_rows)]
    bars = [[place(left, row, 0.1, inset=0.12) for left in ends] for row in range(n_rows)]
    return figure, panels, bars
