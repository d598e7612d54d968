"""The numbers that the viewer shows of a voxel or a region."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cestlearn.core.status import EXPLANATIONS, Status
from cestlearn.core.tensors import quantiles_of, some_rows
from cestlearn.evaluation.image_quality import mean_and_sd
from cestlearn.evaluation.scan_maps import STATUS
from cestlearn.plot.labels import unit_label
from cestlearn.report.viewer.contents import Subject, TimePoint, plain_name
from cestlearn.report.viewer.planes import Voxel

Voxels = tuple[Any, ...]
"""The indices x, y and z of several voxels, each (n_voxels,)."""
Curve = tuple[NDArray[Any], NDArray[Any]]
"""Offsets in ppm, and the values there."""

NEAR_WATER_PPM = 6.0
_SPREADS = ("_se", "_sd")
_MAX_VOXELS = 2000
_POINTS = 241
_ENDLESS_PPM = 1e6


class Value(NamedTuple):
    """One map at one voxel."""

    name: str
    value: float
    spread: float | None
    """A fit's standard error or a prediction's standard deviation, if there is a map of it."""
    unit: str


class Statistics(NamedTuple):
    """A map's finite values in a region, as in `regions.csv`."""

    n_voxels: int
    mean: float
    sd: float
    median: float


@dataclass
class Spectrum:
    """The mean curves of some voxels. What the folder cannot give is left empty."""

    n_voxels: int = 0
    """How many voxels the curves are the mean of."""
    is_sample: bool = False
    """Whether those are only a part of the voxels that have values."""
    measured: dict[str, Curve] = field(default_factory=dict)
    fit: Curve | None = None
    background: Curve | None = None
    """The fit without any pool."""
    pools: dict[str, Curve] = field(default_factory=dict)
    """What each pool takes from Z."""
    residual: Curve | None = None


def unit_of_map(point: TimePoint, name: str) -> str:
    """Return the unit of a map, or "" if none is known."""
    return unit_label(plain_name(name), point.model)


def voxel_values(subject: Subject, time: int, voxel: Voxel) -> list[Value]:
    """Return every map at a voxel. Maps of errors are given with the maps that they belong to."""
    point = subject.time_points[time]
    names = [n for n in subject.names if n in point.readers and n not in point.offsets_ppm]
    values = {n: float(point.volume(n)[voxel]) for n in names if point.frames(n).shape[3] == 1}
    spreads = {n[:-3]: n for n in values if n.endswith(_SPREADS) and n[:-3] in values}
    return [
        Value(name, value, values.get(spreads.get(name, "")), unit_of_map(point, name))
        for name, value in values.items()
        if name not in spreads.values()
    ]


def why_no_values(point: TimePoint, voxel: Voxel) -> str:
    """Say why a voxel has no values, or return "" if it has some."""
    codes = (point.volume(name)[voxel] for name in point.readers if plain_name(name) == STATUS)
    code = next((int(code) for code in codes if code != Status.OK), None)
    known = {int(status): text for status, text in EXPLANATIONS.items()}
    return "" if code is None else known.get(code, f"its status is {code}")


def statistics(point: TimePoint, name: str, frame: int, voxels: Voxels) -> Statistics:
    """Summarise a map, or one frame of a series, in some voxels."""
    if name not in point.readers:
        return Statistics(0, math.nan, math.nan, math.nan)
    values = torch.from_numpy(point.volume(name, frame)[voxels].astype(np.float32))
    count = int(values.isfinite().sum())
    return Statistics(count, *mean_and_sd(values), *quantiles_of(values, [0.5]))


def spectrum(point: TimePoint, voxels: Voxels) -> Spectrum:
    """Return the mean spectrum, fit, pools and residual of those voxels that have values."""
    usable = np.ones(len(voxels[0]), bool)
    if STATUS in point.readers:
        usable = point.volume(STATUS)[voxels] == Status.OK
    rows = some_rows(torch.from_numpy(np.flatnonzero(usable)), _MAX_VOXELS).numpy()
    found = Spectrum(len(rows), len(rows) < usable.sum())
    if not len(rows):
        return found
    voxels = tuple(along[rows] for along in voxels)

    def mean_of(name: str) -> Curve:
        z = torch.from_numpy(point.frames(name)[voxels].astype(np.float64)).nanmean(dim=0)
        return np.resize(point.offsets_ppm[name], len(z)), z.numpy()

    found.measured = {name: mean_of(name) for name in point.measured}
    offsets, z = next(iter(found.measured.values()), (np.empty(0), np.empty(0)))
    model = point.model
    if model and model.has_formula:
        columns = np.column_stack([point.volume(name)[voxels] for name in model.columns])
        parameters = torch.from_numpy(columns.astype(np.float32))
        fine = _fine_offsets(offsets)
        for low, high in model.exclude_ppm:
            if high - low > _ENDLESS_PPM:  # Beyond its range, a local model means nothing.
                fine = fine[(fine < low) | (high < fine)]
        at = torch.from_numpy(fine).float()
        # Not the curves of the mean parameters, which differ wherever widths or centres vary.
        found.fit = fine, model.spectrum(parameters, at).mean(dim=0).numpy()
        found.background = fine, model.background(parameters, at).mean(dim=0).numpy()
        parts = model.parts(parameters, at).mean(dim=0).numpy()
        found.pools = {n: (fine, part) for n, part in zip(model.pool_names, parts, strict=True)}
    elif point.fitted:
        found.fit = mean_of(point.fitted)
    if found.fit and found.measured:
        residual = z - np.interp(offsets, *found.fit)
        # The model says nothing about the offsets that its fit leaves out.
        for low, high in model.exclude_ppm if model else ():
            residual[(low <= offsets) & (offsets <= high)] = np.nan
        found.residual = offsets, residual
    return found


def _fine_offsets(measured_ppm: NDArray[Any]) -> NDArray[np.float64]:
    """Return the measured offsets and many between them, most densely near water."""
    span = measured_ppm if len(measured_ppm) else np.array([-NEAR_WATER_PPM, NEAR_WATER_PPM])
    first, last = np.arcsinh([span.min() / 3, span.max() / 3])
    between = 3 * np.sinh(np.linspace(first, last, _POINTS))
    return np.union1d(between, measured_ppm)
