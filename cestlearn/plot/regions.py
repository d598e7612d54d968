"""Each region's mean spectrum, with its fit, its pools and its residual."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from cestlearn.evaluation.regions import Curves, RegionSpectrum
from cestlearn.physics.signal_model import WATER
from cestlearn.plot.colours import pool_colours
from cestlearn.plot.figures import add_legend, set_title, stacked_charts
from cestlearn.plot.spectra import offset_axis

_LETTER = 7
"""The width of a title's letter in pixels."""


def region_spectra(spectra: Mapping[str, RegionSpectrum], width: int = 300) -> Figure:
    """Draw a column for each spectrum, under its title. `width` is a column's, in pixels.

    Water and MT are drawn with the spectrum, so that the small pools have a scale of their own.
    """
    pools = {pool: one.smooth for one in spectra.values() for pool in one.smooth.pools}
    has_fit = any(np.isfinite(one.curves.fit).any() for one in spectra.values())
    small = [pool for pool, curves in pools.items() if not _is_background(pool, curves)]
    rows = {"Z": 220} | ({"pools": 130} if small else {}) | ({"mean − fit": 90} if has_fit else {})
    figure, columns = stacked_charts(width, list(rows.values()), len(spectra))
    ends = [float(end) for one in spectra.values() for end in one.curves.offsets_ppm[[0, -1]]]
    label = offset_axis(columns[0][-1], ends)
    colours = pool_colours(list(pools))
    for column, (title, spectrum) in zip(columns, spectra.items(), strict=True):
        top, bottom, smooth = column[0], column[-1], spectrum.smooth
        offsets, mean, sd = spectrum.curves.offsets_ppm, spectrum.mean, spectrum.sd
        band = top.fill_between(offsets, mean - sd, mean + sd, color="#dde1e6", lw=0, label="± SD")
        top.plot(offsets, mean, "k.", ms=4, label="mean", zorder=3)
        if has_fit:
            top.plot(smooth.offsets_ppm, smooth.fit, color="#777777", lw=1.2, label="fit")
            bottom.plot(offsets[[0, -1]], [0, 0], color="#bbbbbb", lw=1)
            bottom.plot(offsets, mean - spectrum.curves.fit, "k.-", ms=4, lw=0.5)
        for pool, part in smooth.pools.items():
            axes = column[1] if pool in small else top
            axes.plot(smooth.offsets_ppm, part, color=colours[pool], lw=1.2, label=pool)
        top.update_datalim([(0, 0)])
        bottom.set_xlabel(label)
        set_title(top, textwrap.shorten(title, width // _LETTER + 6, placeholder="…"))
    for axes, name in zip(columns[0], rows, strict=True):
        axes.set_ylabel(name)
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    add_legend(top, [lines["mean"], band, *(lines[n] for n in ("fit", *pools) if n in lines)])
    return figure


def _is_background(pool: str, curves: Curves) -> bool:
    """Tell whether a pool is water, or as broad as MT: over half its height for 10 ppm."""
    part = np.nan_to_num(np.abs(curves.pools[pool]))
    high = curves.offsets_ppm[part > part.max() / 2]
    return pool.lower() in (WATER, "mt") or (len(high) > 0 and np.ptp(high) >= 10)
