"""Measured spectra beside their fits."""

import math

import torch
from PIL import Image
from torch import Tensor

from cestlearn.core.scan import ParameterMaps, Spectra
from cestlearn.physics.lorentzian import pool_lines, z_spectrum
from cestlearn.physics.pools import WATER, PoolTable
from cestlearn.report.canvas import blank, tiled
from cestlearn.report.charts import COLOURS, Axis, Line, chart

EXAMPLE_QUANTILES = {"good fit": 0.1, "typical fit": 0.5, "poor fit": 0.99}
_LINEAR_PPM = 2.5
"""Further from water, the axis is compressed logarithmically."""


def example_spectra(
    table: PoolTable, spectra: Spectra, maps: ParameterMaps, residual: Tensor
) -> Image.Image:
    """Voxels from across the range of residuals, each split into its pools."""
    usable = maps.usable.nonzero()[:, 0]
    ranked = usable[residual[usable].argsort()]
    voxels = [ranked[int(quantile * len(ranked))] for quantile in EXAMPLE_QUANTILES.values()]
    columns = [maps.names.index(name) for name in table.parameters]
    offsets = spectra.offsets_ppm.float()
    curves = [_curves(table, offsets, spectra.z[v], maps.values[v, columns]) for v in voxels]
    places = _place(offsets)
    left, right = float(places[-1]) + 0.15, float(places[0]) - 0.15  # Positive on the left.
    is_wide = offsets.abs().max() > 20
    round_ppm = [
        sign * w for w in ((0, 3, 10, 30, 100) if is_wide else (0, 2, 4, 10)) for sign in (1, -1)
    ]
    marks = {math.asinh(w / _LINEAR_PPM): f"{w}".replace("-", "−") for w in round_ppm}
    marks = {place: text for place, text in marks.items() if right <= place <= left}
    charts: list[list[Image.Image]] = [[] for _ in voxels]
    for row, (label, height) in enumerate((("Z", 240), ("pools", 160), ("data − fit", 80))):
        x = Axis("offset (ppm)" * (row == 2), left, right, marks)
        y = Axis.around(label, [line.y for rows in curves for line in rows[row]])
        for column, (name, voxel) in enumerate(zip(EXAMPLE_QUANTILES, voxels, strict=True)):
            title = f"{name}, RMS residual {float(residual[voxel]):.4f}" * (row == 0)
            is_last = column == len(voxels) - 1
            charts[column].append(
                chart(curves[column][row], x, y, (280, height), title, legend=is_last)
            )
    stacks = [tiled(column, 1) for column in charts]
    page, _ = blank(sum(stack.width for stack in stacks), max(stack.height for stack in stacks))
    for column, stack in enumerate(stacks):
        page.paste(stack, (column * stacks[0].width, 0))
    return page


def _place(offsets_ppm: Tensor) -> Tensor:
    return (offsets_ppm / _LINEAR_PPM).asinh()


def _curves(table: PoolTable, offsets: Tensor, z: Tensor, parameters: Tensor) -> list[list[Line]]:
    places = _place(offsets)
    fine = torch.linspace(float(places[0]), float(places[-1]), 500)
    fine_ppm = _LINEAR_PPM * fine.sinh()
    top, solutes = [Line(fine, z_spectrum(parameters, fine_ppm, table), "#777777", "fit")], []
    lines = pool_lines(parameters, fine_ppm, table)
    for index, (pool, line) in enumerate(zip(table.pools, lines, strict=True)):
        colour = COLOURS[index % len(COLOURS)]
        if pool.name == WATER:
            top.append(Line(fine, parameters[0] - line, colour, WATER))
        else:
            solutes.append(Line(fine, line, colour, pool.name))
    top.append(Line(places, z, label="corrected data", joined=False, dot=2))
    zero = Line(fine[[0, -1]], [0, 0], "#bbbbbb")
    misfit = Line(places, z - z_spectrum(parameters, offsets, table), joined=False, dot=2)
    return [top, [zero, *solutes], [zero, misfit]]
