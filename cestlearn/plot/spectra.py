"""Z-spectra over the offset axis: measured, fitted, and split into their pools."""

from collections.abc import Mapping, Sequence

import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter
from torch import Tensor

from cestlearn.core.scan import ParameterMaps, Spectra
from cestlearn.physics.signal_model import WATER, SignalModel
from cestlearn.plot.figures import add_legend, set_title, stacked_charts
from cestlearn.plot.labels import level_name

_EXAMPLE_QUANTILES = {"good fit": 0.1, "typical fit": 0.5, "poor fit": 0.99}
_MAX_LINEAR_PPM = 15.0
_KNEE_PPM = 2.5
"""A compressed axis is linear up to about this offset, and logarithmic beyond it."""
_UNMEASURED_PPM = 6.0
_POINTS, _VOXELS_PER_BATCH = 300, 512
_POOL_COLOURS = [colormaps["tab20"](n) for n in (0, 2, 4, 6, 8, 10, 12, 18, 16, 1, 13, 5)]


def offset_axis(axes: Axes, offsets_ppm: Sequence[float]) -> str:
    """Run x from positive to negative offsets, as in NMR, and return a label for it.

    If the offsets reach far from water, the axis is compressed there, and the label says so.
    """
    low, high, label = min(offsets_ppm), max(offsets_ppm), "offset (ppm)"
    if max(-low, high) > _MAX_LINEAR_PPM:
        axes.set_xscale("asinh", linear_width=_KNEE_PPM)
        axes.set_xticks([-100, -30, -10, -3, 0, 3, 10, 30, 100])
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        label = "offset (ppm), not linear: compressed far from 0"
    axes.set_xlim(high + 0.1 * abs(high) + 0.2, low - 0.1 * abs(low) - 0.2)
    return label


def mean_spectra(means: Sequence[Spectra]) -> Figure:
    """Draw the mean spectrum of each B1 level, which is the one row of its `z`."""
    figure, ((axes,),) = stacked_charts(600, [260])
    for mean in means:
        axes.plot(mean.offsets_ppm, mean.z[0], ".-", label=level_name(mean.b1_ut))
    label = offset_axis(axes, [offset for mean in means for offset in mean.offsets_ppm.tolist()])
    axes.set(xlabel=label, ylabel="mean Z", ylim=(0, 1.1))
    if len(means) > 1:
        add_legend(axes, axes.lines)
    return figure


def example_spectra(
    table: SignalModel, spectra: Spectra, maps: ParameterMaps, residual: Tensor
) -> Figure:
    """Draw three voxels from across the range of the `residual` (n_voxels,)."""
    usable = maps.usable.nonzero()
    ranked = usable[residual[usable[:, 0]].numpy().argsort()]
    voxels = {name: ranked[int(share * len(ranked))] for name, share in _EXAMPLE_QUANTILES.items()}
    titled = {f"{name}, RMS residual {float(residual[v]):.4f}": v for name, v in voxels.items()}
    return fitted_spectra(table, spectra, maps, titled, width=300)


def fitted_spectra(
    table: SignalModel,
    spectra: Spectra | None,
    maps: ParameterMaps,
    groups: Mapping[str, Tensor],
    width: int,
) -> Figure:
    """Draw the mean spectrum, fit, pools and residual of each group of voxels, in a column.

    `groups` holds row numbers under each column's title. `width` is a column's, in pixels.
    """
    span = torch.tensor([-_UNMEASURED_PPM, _UNMEASURED_PPM])
    offsets = spectra.offsets_ppm.float() if spectra else span
    first, last = (offsets[[0, -1]] / _KNEE_PPM).asinh()
    between = _KNEE_PPM * torch.linspace(first, last, _POINTS)[1:-1].sinh()
    fine, places = torch.cat([offsets, between]).unique(return_inverse=True)
    heights = [240, 160, 80] if spectra else [240, 160]
    figure, columns = stacked_charts(width, heights, len(groups))
    label = offset_axis(columns[0][-1], offsets.tolist())
    for column, (title, rows) in zip(columns, groups.items(), strict=True):
        parameters = maps.values[rows][:, [maps.names.index(name) for name in table.parameters]]
        # Not the lines of the mean parameters, which differ wherever widths or centres vary.
        batches = parameters.split(_VOXELS_PER_BATCH)
        lines = torch.stack([table.parts(batch, fine).sum(dim=0) for batch in batches])
        lines = lines.sum(dim=0) / len(rows)
        baseline, fit = (
            torch.stack([curve(batch, fine).sum(dim=0) for batch in batches]).sum(dim=0) / len(rows)
            for curve in (table.background, table.spectrum)
        )

        top, pools, bottom = column[0], column[1], column[-1]
        top.plot(fine, fit, color="#777777", lw=1.2, label="fit")
        for number, (pool, line) in enumerate(zip(table.pool_names, lines, strict=True)):
            axes, curve = (top, baseline - line) if pool == WATER else (pools, line)
            colour = _POOL_COLOURS[number % len(_POOL_COLOURS)]
            axes.plot(fine, curve, color=colour, lw=1.2, label=pool)
        if spectra:
            z = spectra.z[rows].mean(dim=0)
            top.plot(offsets, z, "k.", ms=5, label="corrected data")
            bottom.plot(offsets[[0, -1]], [0, 0], color="#bbbbbb", lw=1)
            bottom.plot(offsets, z - fit[places[: len(z)]], "k.", ms=5, label="residual")
        for axes in (top, pools):
            axes.update_datalim([(0, 0)])
        bottom.set_xlabel(label)
        set_title(top, title)
    for axes, name in zip(columns[0], ("Z", "pools", "data − fit"), strict=False):
        axes.set_ylabel(name)
    add_legend(top, [*top.lines, *pools.lines])
    return figure
