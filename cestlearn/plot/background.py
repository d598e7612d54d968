"""The background of a fit in stages, such as PLOF's, and the peaks that stand on it."""

from collections.abc import Mapping

import torch
from matplotlib.figure import Figure
from torch import Tensor

from cestlearn.core.scan import ParameterMaps, Spectra
from cestlearn.core.tensors import some_rows
from cestlearn.physics.signal_model import SignalModel
from cestlearn.plot.colours import pool_colours
from cestlearn.plot.figures import add_legend, set_title, stacked_charts

_POINTS, _MOST_VOXELS = 200, 2000
_SHADE, _FIT, _BACKGROUND = "#eeeeee", "#777777", "#000000"


def background_figure(
    model: SignalModel, spectra: Spectra, maps: ParameterMaps, groups: Mapping[str, Tensor]
) -> Figure:
    """Draw each group's mean spectrum with its background, and below that their difference.

    `groups` holds row numbers under each column's title. The ranges that the background's fit
    leaves out are shaded.
    """
    used = torch.tensor(list(map(model.fits_offset, spectra.offsets_ppm.tolist())))
    offsets = spectra.offsets_ppm[used].float()
    low, high = float(offsets[0]), float(offsets[-1])
    fine, parameters = torch.linspace(low, high, _POINTS), maps.select(model.columns).values
    figure, columns = stacked_charts(600 if len(groups) == 1 else 300, [220, 200], len(groups))
    for (top, bottom), (title, rows) in zip(columns, groups.items(), strict=True):
        rows = some_rows(rows, _MOST_VOXELS)
        own, z = parameters[rows], spectra.z[rows][:, used].mean(dim=0)
        background, fit = (
            curve(own, fine).mean(dim=0) for curve in (model.background, model.spectrum)
        )
        top.plot(offsets, z, "k.", ms=4, label="corrected data")
        top.plot(fine, background, color=_BACKGROUND, lw=1.2, label="background")
        top.plot(fine, fit, color=_FIT, lw=1.2, label="fit")
        bottom.axhline(0, color=_BACKGROUND, lw=1.2)
        bottom.plot(offsets, model.background(own, offsets).mean(dim=0) - z, "k.", ms=4)
        bottom.plot(fine, background - fit, color=_FIT, lw=1.2)
        parts = model.parts(own, fine).mean(dim=0)
        peaks = [
            bottom.plot(fine, part, color=colour, lw=1.2, label=pool)[0]
            for (pool, colour), part in zip(
                pool_colours(model.pool_names).items(), parts, strict=True
            )
        ]
        for window in model.stages[0].exclude_ppm:
            for axes in (top, bottom):
                axes.axvspan(max(window[0], low), min(window[1], high), color=_SHADE, lw=0)
        bottom.set(xlim=(high + 0.2, low - 0.2), xlabel="offset (ppm)")
        set_title(top, title)
    columns[0][0].set_ylabel("Z")
    columns[0][1].set_ylabel("ΔZ: background − Z")
    add_legend(top, [*top.lines, *peaks])
    return figure
