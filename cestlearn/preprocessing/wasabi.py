"""B0 and B1 from WASABI: the Rabi oscillation that one short block pulse leaves over the offsets.

Z = |c - d f1² / (f1² + δ²) sin²(π tp √(f1² + δ²))|, where f1 is B1 and δ the detuning, in Hz.
It has many local minima, so a grid search starts the least-squares fit.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from cestlearn.core.checks import MAX_B0_SHIFT_PPM
from cestlearn.core.errors import InputError
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT

_WINDOW_PPM = 10.0
_MIN_SAMPLES = 12
_RELATIVE_B1 = (0.3, 1.8)
_SEARCHED_B1 = (0.25, 2.4)
"""Wider than what is accepted, or a field beyond that would pass for one within."""
_DEPTHS = (1.0, 1.3, 1.6, 1.9)
"""Of d / c. Above 1 the pulse inverts, and the magnitude folds the spectrum up again."""
_MAX_DEPTH = 2.5
"""A full inversion gives 2. Unbounded, a side lobe at 3 fits measured liquids just as well."""
_GRID_CYCLES = 0.035
"""The grid's step in B1 and in the shift, as cycles during the pulse."""
_MAX_CYCLES = 4.0
_N_STARTS = 4
"""A side lobe can pass for the centre, and the grid is too coarse to tell them apart."""
_TRIAL_STEPS, _FINAL_STEPS = 3, 8
_MIN_R_SQUARED = 0.85
_VOXELS_PER_BATCH = 512


@dataclass(frozen=True)
class Pulse:
    b1_ut: float
    duration_s: float
    frequency_mhz: float


@dataclass(frozen=True, eq=False)
class Fields:
    """Both maps are NaN where the model does not fit."""

    shift_ppm: Tensor
    relative_b1: Tensor
    r_squared: Tensor


def fit_wasabi(signal: Tensor, offsets_ppm: Tensor, pulse: Pulse) -> Fields:
    """Fit each row of `signal`, which needs no normalisation. M0 frames are not used."""
    near = offsets_ppm.abs() <= _WINDOW_PPM
    distinct = offsets_ppm[near].unique()
    if len(distinct) < _MIN_SAMPLES or not distinct[0] < 0 < distinct[-1]:
        raise InputError(
            f"WASABI needs at least {_MIN_SAMPLES} offsets around water. Check its offsets and "
            "their unit."
        )
    nominal = GAMMA_HZ_PER_UT * pulse.b1_ut * pulse.duration_s
    per_ppm = pulse.frequency_mhz * pulse.duration_s
    if not 0.2 <= nominal <= _MAX_CYCLES or per_ppm > 5 * _MAX_CYCLES:
        raise InputError(
            f"{pulse.b1_ut:g} µT for {1000 * pulse.duration_s:g} ms is no WASABI pulse, which is "
            "like 3.7 µT for 5 ms. Check that these are the WASABI scan's values."
        )
    # From here on, frequencies are in cycles during the pulse.
    offsets = (per_ppm * offsets_ppm[near]).float()
    search = _Search(offsets, nominal, reach=(MAX_B0_SHIFT_PPM + 0.2) * per_ppm)

    def fit(batch: Tensor) -> Tensor:
        z = (batch / batch.amax(dim=1, keepdim=True)).nan_to_num(0, 0, 0)
        trials, costs = _refine(
            search.starts(z), z.repeat_interleave(_N_STARTS, 0), offsets, _TRIAL_STEPS
        )
        best = costs.view(-1, _N_STARTS).nan_to_num(torch.inf).argmin(
            dim=1
        ) + _N_STARTS * torch.arange(len(z))
        parameters, cost = _refine(trials[best], z, offsets, _FINAL_STEPS)
        explained = 1 - cost / (z - z.mean(dim=1, keepdim=True)).square().sum(dim=1)
        return torch.column_stack([parameters, explained])

    batches = signal[:, near].float().split(_VOXELS_PER_BATCH)
    _, depth, f1, shift, r_squared = torch.cat(list(map(fit, batches))).T
    relative_b1 = f1.abs() / nominal
    found = (
        (r_squared >= _MIN_R_SQUARED)
        & (depth > 0)
        & (shift > offsets.min())
        & (shift < offsets.max())
    )
    found &= (relative_b1 >= _RELATIVE_B1[0]) & (relative_b1 <= _RELATIVE_B1[1])
    found &= signal[:, near].isfinite().all(dim=1)
    if found.float().mean() < 0.5:
        raise InputError(
            f"the WASABI model fits only {found.float().mean():.0%} of the mask. Check that this "
            "is the WASABI series, and its offsets, B1 and pulse duration."
        )
    shift_ppm = (shift / per_ppm).masked_fill(~found, torch.nan)
    return Fields(shift_ppm, relative_b1.masked_fill(~found, torch.nan), r_squared)


class _Search:
    """The model's shapes on a grid of shift, depth and B1."""

    def __init__(self, offsets: Tensor, nominal: float, reach: float):
        shifts = torch.arange(-reach, reach, _GRID_CYCLES)
        f1 = torch.arange(nominal * _SEARCHED_B1[0], nominal * _SEARCHED_B1[1], _GRID_CYCLES)
        self.grid = torch.cartesian_prod(shifts, torch.ones(1), torch.tensor(_DEPTHS), f1).roll(
            -1, 1
        )
        atoms = _model(self.grid, offsets)[0]
        self.means = atoms.mean(dim=1)
        self.lengths = (atoms - self.means[:, None]).norm(dim=1).clamp_min(1e-6)
        self.shapes = ((atoms - self.means[:, None]) / self.lengths[:, None]).T.contiguous()
        self.n_shifts = len(shifts)

    def starts(self, z: Tensor) -> Tensor:
        """For each spectrum in turn, its best local optima over the shift."""
        matches = (z @ self.shapes).view(len(z), self.n_shifts, -1)
        profile = matches.amax(dim=2)
        is_peak = profile == max_pool1d(profile[:, None], 3, 1, 1)[:, 0]
        match, shift = (profile * is_peak).topk(_N_STARTS, dim=1)
        within = matches[torch.arange(len(z))[:, None], shift].argmax(dim=2)
        best = shift * matches.shape[2] + within
        starts, gain = self.grid[best], match / self.lengths[best]
        starts[..., :2] *= gain[..., None]
        starts[..., 0] += z.mean(dim=1, keepdim=True) - gain * self.means[best]
        return starts.flatten(0, 1)


def _model(parameters: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Z (n, n_offsets) and its Jacobian, from rows of c, d, f1 and the shift."""
    c, d, f1, shift = parameters.T[..., None]
    detuning = offsets - shift
    squared = (f1.square() + detuning.square()).clamp_min(1e-12)
    angle = math.pi * squared.sqrt()
    sine = angle.sin().square() / squared
    slope = 2 * f1.square() * (angle * (2 * angle).sin() / (2 * squared) - sine) / squared
    signed = c - d * f1.square() * sine
    columns = (torch.ones_like(sine), -f1.square() * sine, -d * f1 * (2 * sine + slope))
    jacobian = torch.stack([*columns, d * detuning * slope], dim=-1)
    return signed.abs(), signed.sign()[..., None] * jacobian


def _refine(parameters: Tensor, z: Tensor, offsets: Tensor, n_steps: int) -> tuple[Tensor, Tensor]:
    """Levenberg-Marquardt. It returns the cost too."""
    damping = torch.full((len(z), 1), 1e-3)
    fitted, jacobian = _model(parameters, offsets)
    cost = (z - fitted).square().sum(dim=1)
    for _ in range(n_steps):
        normal = jacobian.mT @ jacobian
        normal += (damping * normal.diagonal(dim1=1, dim2=2) + 1e-8).diag_embed()
        step = torch.linalg.solve_ex(normal, jacobian.mT @ (z - fitted)[..., None]).result[..., 0]
        new_fitted, new_jacobian = _model(parameters + step, offsets)
        new_cost = (z - new_fitted).square().sum(dim=1)
        c, d = (parameters + step).T[:2]
        new_cost = new_cost.masked_fill(d > _MAX_DEPTH * c, torch.inf)
        better = (new_cost < cost)[:, None]
        parameters = torch.where(better, parameters + step, parameters)
        fitted = torch.where(better, new_fitted, fitted)
        jacobian = torch.where(better[..., None], new_jacobian, jacobian)
        cost, damping = cost.fmin(new_cost), damping * torch.where(better, 0.3, 10)
    return parameters, cost
