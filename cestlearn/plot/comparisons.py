"""Predicted maps beside their references."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from cestlearn.core.map_names import is_position, unit_of
from cestlearn.evaluation.metrics import Comparison
from cestlearn.plot.grid import map_grid
from cestlearn.plot.labels import title_of
from cestlearn.plot.panels import Scale
from cestlearn.plot.slices import Slicer, style_of, value_range


def comparison_maps(slicer: Slicer, comparison: Comparison, names: Sequence[str]) -> Figure:
    """Draw a row per target: the references, each prediction, and each prediction minus the fit."""
    fit, predictions = comparison.references["fit"], comparison.predictions
    shown = {key: comparison.references[key] for key in sorted(comparison.references, reverse=True)}
    shown |= {
        f"{p.model}\n({p.n_inputs} input{'' if p.n_inputs == 1 else 's'})": p.shown
        for p in predictions
    }
    rows = []
    for name in names:
        scale = Scale(*style_of(name, fit[name]))
        row = [slicer.panel(maps[name], scale) for maps in shown.values()]

        # Against the mean, as NRMSE is: a voxel's own value is near zero in CSF.
        mean = abs(float(fit[name].nanmean()))
        relative = mean > 0 and not is_position(name)
        factor, unit = (100 / mean, "% of the mean") if relative else (1, unit_of(name))
        middle = predictions[len(predictions) // 2]
        limits = value_range(factor * (middle.maps[name] - fit[name]), symmetric=True)
        scale = Scale(limits, "RdBu_r", unit)
        row += [slicer.panel(factor * (p.shown[name] - fit[name]), scale) for p in predictions]
        rows.append(row)
    titles = [*shown, *(f"{p.model}\nminus fit" for p in predictions)]
    return map_grid(rows, titles, [title_of(name) for name in names])
