"""Spectra of regions or voxels, each with its fit, its pools and its residual."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cestlearn.evaluation.regions import Curves, RegionSpectrum
from cestlearn.physics.signal_model import WATER
from cestlearn.plot.colours import pool_colours
from cestlearn.plot.figures import add_legend, fitted_title, set_title, stacked_charts
from cestlearn.plot.spectra import in_view, offset_axis

_TITLE_OVERHANG = 30
"""How far a title may reach into the gap beside its column, in pixels."""


def region_spectra(
    spectra: Mapping[str, RegionSpectrum],
    width: int = 300,
    ppm: tuple[float, float] | None = None,
    data: str = "mean",
) -> Figure:
    """Draw a column for each spectrum, under its title. `width` is a column's, in pixels.

    Water and MT are drawn with the spectrum, so that the small pools have a scale of their own.
    `ppm` zooms to a range, and `data` is what the legend calls the measured points.
    """
    pools = {pool: one.smooth for one in spectra.values() for pool in one.smooth.pools}
    has_fit = any(np.isfinite(one.curves.fit).any() for one in spectra.values())
    has_data = any(np.isfinite(one.mean).any() for one in spectra.values())
    small = [pool for pool, curves in pools.items() if not _is_background(pool, curves)]
    rows = {"Z": 220} | ({"ΔZ of the pools": 130} if small else {})
    rows |= {f"{data} − fit": 90} if has_fit and has_data else {}
    titles = [fitted_title(title, width + _TITLE_OVERHANG) for title in spectra]
    n_lines = max(title.count("\n") + 1 for title in titles)
    figure, columns = stacked_charts(width, list(rows.values()), len(spectra), title_lines=n_lines)
    ends = [float(end) for one in spectra.values() for end in one.curves.offsets_ppm[[0, -1]]]
    label = offset_axis(columns[0][-1], ppm or ends, zoomed=ppm is not None)
    colours, keys = pool_colours(list(pools)), dict[int, Any]()
    for column, title, spectrum in zip(columns, titles, spectra.values(), strict=True):
        top, bottom, smooth = column[0], column[-1], spectrum.smooth
        shown, fine = in_view(spectrum.curves.offsets_ppm, ppm), in_view(smooth.offsets_ppm, ppm)
        offsets, mean, sd = (
            a[shown] for a in (spectrum.curves.offsets_ppm, spectrum.mean, spectrum.sd)
        )
        x = smooth.offsets_ppm[fine]
        if has_data:
            (keys[0],) = top.plot(offsets, mean, "k.", ms=4, label=data, zorder=3)
        if np.isfinite(sd).any():
            style: dict[str, Any] = {"color": "#dde1e6", "lw": 0, "label": "± SD"}
            keys[1] = top.fill_between(offsets, mean - sd, mean + sd, **style)
        if has_fit:
            (keys[2],) = top.plot(x, smooth.fit[fine], color="#777777", lw=1.2, label="fit")
        if has_fit and has_data:
            residual = mean - spectrum.curves.fit[shown]
            bottom.plot(offsets[[0, -1]], [0, 0], color="#bbbbbb", lw=1)
            bottom.plot(offsets, residual, "k.-", ms=4, lw=0.5, label="residual")
        for pool, part in smooth.pools.items():
            # Zoomed in, Z needs the whole chart, or its peaks would be too small to see.
            if pool in small or ppm is None:
                axes, place = column[1] if pool in small else top, 3 + list(pools).index(pool)
                (keys[place],) = axes.plot(x, part[fine], color=colours[pool], lw=1.2, label=pool)
        for axes in column[int(ppm is not None) : 1 + bool(small)]:
            axes.update_datalim([(offsets[0], 0)])
        bottom.set_xlabel(label)
        set_title(top, title)
    for axes, name in zip(columns[0], rows, strict=True):
        axes.set_ylabel(name)
    add_legend(top, [keys[place] for place in sorted(keys)])
    return figure


def _is_background(pool: str, curves: Curves) -> bool:
    """Tell whether a pool is water, or as broad as MT: over half its height for 10 ppm."""
    part = np.nan_to_num(np.abs(curves.pools[pool]))
    high = curves.offsets_ppm[part > part.max() / 2]
    return pool.lower() in (WATER, "mt") or (len(high) > 0 and np.ptp(high) >= 10)
