"""From Z-spectra at several B1 levels to fractions and exchange rates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

import torch
from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.core.checks import (
    b0_map_status,
    b1_map_status,
    check_offsets_in_ppm,
    spectrum_status,
)
from cestlearn.core.errors import InputError, listed, suggest
from cestlearn.core.protocol import same_level
from cestlearn.core.status import EXPLANATIONS, Status, blank_failed, first_failure, flag
from cestlearn.fitting.exchange_errors import estimates
from cestlearn.fitting.exchange_problem import Level, Problem
from cestlearn.fitting.exchange_search import search
from cestlearn.fitting.fit import MIN_R_SQUARED
from cestlearn.fitting.fitter import OnProgress, silent
from cestlearn.fitting.input_checks import check_normalised, included
from cestlearn.fitting.result import r_squared
from cestlearn.physics.exchange_model import BlochMcConnell
from cestlearn.physics.propagation import Train
from cestlearn.settings.fit_methods import BACKENDS

_REACH_PPM = 1.0
_T1_RANGE_S = (0.05, 10.0)


@dataclass(frozen=True, eq=False)
class ExchangeFit(Mapping[str, Tensor]):
    """A Bloch-McConnell fit's results by name, as in `fit["amide_exchange_rate"]`.

    They have the spectra's leading shape. A value is NaN where the data do not determine it, and
    wherever `status` is not `Status.OK`.
    """

    model: BlochMcConnell
    maps: Tensor
    """All results (..., n_maps), in the order of their names."""
    standard_errors: dict[str, Tensor]
    """The error of each free parameter and each amplitude. It is NaN where the value is."""
    parameters: Tensor
    """The model's parameter array at the best minimum, with values that are not determined."""
    fitted: tuple[Tensor, ...]
    """The model's spectra (..., n_offsets) at each B1 level."""
    status: Tensor
    residual: Tensor
    """The root mean square of fit minus data, over all levels."""
    r_squared: Tensor
    b0_ppm: Tensor
    """Where water lies: the B0 shift from before the fit, plus `water_center`."""
    b1_gains: tuple[float, ...]
    """Each level's actual B1 over its stated one. All are 1 unless the spectra clearly disagree."""

    @property
    def undetermined(self) -> dict[str, Tensor]:
        """For each free parameter, where the fit has succeeded but does not determine it."""
        ok = self.status == Status.OK
        return {name: ok & self[name].isnan() for name in self.model.free_names}

    def __getitem__(self, name: str) -> Tensor:
        if name not in (names := self.model.map_names):
            raise KeyError(f"The fit has no '{name}'. {suggest(name, names)}")
        return self.maps[..., names.index(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.model.map_names)

    def __len__(self) -> int:
        return len(self.model.map_names)

    def __repr__(self) -> str:
        if self.status.numel() > 1:
            return f"<Bloch-McConnell fit of {self.status.numel()} spectra: {', '.join(self)}>"
        lines = [f"Bloch-McConnell fit with R² = {float(self.r_squared):.4f}"]
        for name, error in self.standard_errors.items():
            value = f"{float(self[name]):.4g} ± {float(error):.2g} {self.model.unit(name)}"
            lines.append(f"  {name}: {'not determined' if error.isnan() else value}")
        return "\n".join(lines)


@torch.no_grad()
def fit_levels(
    model: BlochMcConnell,
    levels: Sequence[Level],
    t1_s: Tensor,
    relative_b1: Tensor,
    *,
    status: Tensor | None = None,
    backend: str = BACKENDS[0],
    on_progress: OnProgress = silent,
) -> ExchangeFit:
    """Fit a `model` that knows its saturation and its needs, on the device of the spectra.

    `t1_s`, `relative_b1` and `status`, which holds earlier failures, are (n_voxels,).
    """
    z = levels[0].z
    t1_s, relative_b1 = t1_s.to(z), relative_b1.to(z)
    _check_samples(model, levels)
    statuses = [] if status is None else [status.to(z.device)]
    for level in levels:
        statuses += [spectrum_status(level.z), b0_map_status(level.shift_ppm.to(z))]
    check_normalised(z, first_failure(*statuses))
    status = first_failure(*statuses, b1_map_status(relative_b1))
    status = flag(status, t1_s != t1_s.clamp(*_T1_RANGE_S), Status.BAD_FIELD_MAP)
    usable = status == Status.OK
    on_progress(int((~usable).sum()))

    if backend != "torch" and z.is_cpu and find_spec("numba"):
        model = model.changed(play=_play_in_numba)

    def placed(values: Tensor, fill: float = torch.nan) -> Tensor:
        return values.new_full((len(z), *values.shape[1:]), fill).index_put((usable,), values)

    if not usable.any():
        cause = EXPLANATIONS[Status(int(status.mode().values))]
        raise InputError(
            f"no spectrum can be fitted, as {cause}. Check the spectra, B0, B1 and T1."
        )
    kept = [replace(one, z=one.z[usable], shift_ppm=one.shift_ppm.to(z)[usable]) for one in levels]
    problem = Problem(model, kept, t1_s[usable], relative_b1[usable])
    problem, minima = search(problem, on_progress)
    found, points = estimates(problem, minima), minima.best.parameters
    rows, used = torch.arange(len(points), device=z.device), problem.used
    fitted = problem.fitted(points, rows)
    cost = ((fitted - problem.z) * used).square().sum(dim=1)
    # Samples that are left out take the mean of the others, and so add no variance.
    mean = (problem.z * used).sum(dim=1, keepdim=True) / used.sum(dim=1, keepdim=True)
    explained = placed(r_squared(problem.z.where(used, mean), cost))
    status = flag(status, usable & ~(explained >= MIN_R_SQUARED), Status.POOR_FIT)
    status = flag(status, ~placed(minima.best.converged, False), Status.NOT_CONVERGED)

    def reported(values: Tensor) -> dict[str, Tensor]:
        values = blank_failed(placed(values.where(found.determined, torch.nan)), status)
        return dict(zip(model.target_names, values.T, strict=True))

    parameters = blank_failed(placed(problem.parameters(points, rows)), status)
    maps = dict(zip(model.columns, parameters.T, strict=True)) | reported(found.values)
    return ExchangeFit(
        model,
        torch.column_stack([maps[name] for name in model.map_names]),
        reported(found.errors),
        parameters,
        blank_failed(placed(fitted), status).split([one.z.shape[1] for one in levels], dim=1),
        status,
        placed((cost / used.sum(dim=1)).sqrt()),
        explained,
        sum(one.shift_ppm.to(z) for one in levels) / len(levels) + maps["water_center"],
        tuple(new.peak_ut / old.peak_ut for new, old in zip(problem.levels, levels, strict=True)),
    )


def shown_level(levels: Sequence[Level], b1_ut: float | None = None) -> Level:
    """Return the level of `b1_ut`, or by default the one nearest to the mean B1."""
    nominal = [level.b1_ut for level in levels]
    wanted = b1_ut or sum(nominal) / len(nominal)
    level = min(levels, key=lambda level: abs(level.b1_ut - wanted))
    if b1_ut and not same_level(b1_ut, level.b1_ut):
        acquired = listed([f"{value:g}" for value in nominal])
        raise InputError(f"`target_b1_ut` must be one of the acquired levels, {acquired} µT.")
    return level


def check_fit(fit: ExchangeFit, levels: Sequence[Level]) -> None:
    """Caution about B1 levels that were corrected, and about what is not determined."""
    if set(fit.b1_gains) != {1}:
        pairs = zip(levels, fit.b1_gains, strict=True)
        shares = [f"{gain:.0%} of {level.b1_ut:g} µT" for level, gain in pairs if gain != 1]
        caution(
            f"The spectra do not suit the stated B1 levels. Beside the highest level, they show "
            f"{listed(shares)}, and the fit uses those values. Check the levels and their order, "
            "and the amplifier's output at low power."
        )
    ok, missing = fit.status == Status.OK, []
    for name, where in fit.undetermined.items():
        share = float(where.sum() / ok.sum())
        if name.endswith(("_fraction", "_exchange_rate")) and share >= 0.25:
            missing.append(name if share == 1 else f"{name} (in {share:.0%})")
    if missing:
        caution(
            f"The data do not determine {listed(missing)}, so those values are NaN. More B1 "
            "levels, a region's mean spectra or fewer free parameters can help."
        )


def _check_samples(model: BlochMcConnell, levels: Sequence[Level]) -> None:
    offsets = torch.cat([level.offsets_ppm for level in levels])
    offsets = offsets[included(offsets, model)]
    if len(offsets) <= len(model.free_names):
        raise InputError(
            f"{len(offsets)} samples are too few for {len(model.free_names)} free parameters. "
            "Hold some constant in the pool file, or leave out fewer offsets."
        )
    check_offsets_in_ppm(offsets)
    for pool in (pool for pool, shape in model.shapes.items() if shape is None):
        center = model.parameters[f"{pool}_center"].start
        if (offsets - center).abs().min() > _REACH_PPM:
            raise InputError(
                f"the {pool} pool at {center:g} ppm has no sample within {_REACH_PPM:g} ppm. Check "
                "the offsets, or use a pool file without it."
            )


def _play_in_numba(train: Train) -> Tensor:
    """Import the kernel on first use, as continuous wave seldom needs it."""
    from cestlearn.fitting.backends.numba_trains import play

    return play(train)
