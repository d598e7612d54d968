"""B0 and B1 from WASABI: the Rabi oscillation that one short block pulse leaves over the offsets.

Z = |c - d f1² / (f1² + δ²) sin²(π tp √(f1² + δ²))|, where f1 is B1 and δ the detuning, in Hz.
It has many local minima, so a grid search starts the least-squares fit.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT

_WINDOW_PPM = 10.0
_MIN_SAMPLES = 12
_RELATIVE_B1 = (0.3, 1.8)
_MAX_SHIFT_PPM = 1.2
_DEPTHS = (1.0, 1.3, 1.6, 1.9)
"""Of d / c. Above 1 the pulse inverts, and the magnitude folds the spectrum up again."""
_GRID_CYCLES = 0.03
"""The grid's step in B1 and in the shift, as cycles during the pulse."""
_MAX_CYCLES = 4.0
_TRIAL_STEPS, _FINAL_STEPS = 3, 8
_MIN_R_SQUARED = 0.85
_VOXELS_PER_BATCH = 2048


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
    reach = min(_MAX_SHIFT_PPM * per_ppm, float(offsets.abs().max()))
    grid = torch.cartesian_prod(
        torch.ones(1),
        torch.tensor(_DEPTHS),
        torch.arange(nominal * _RELATIVE_B1[0], nominal * _RELATIVE_B1[1], _GRID_CYCLES),
        torch.linspace(-reach, reach, math.ceil(2 * reach / _GRID_CYCLES)),
    )
    atoms = _model(grid, offsets)[0]
    means = atoms.mean(dim=1)
    lengths = (atoms - means[:, None]).norm(dim=1)
    shapes = (atoms - means[:, None]) / lengths[:, None]

    def search(z: Tensor, among: Tensor) -> tuple[Tensor, Tensor]:
        match, best = (z @ shapes[among].T).max(dim=1)
        best = among.nonzero()[best, 0]
        start, gain = grid[best], match / lengths[best]
        start[:, :2] *= gain[:, None]
        start[:, 0] += z.mean(dim=1) - gain * means[best]
        return _refine(start, z, offsets, _TRIAL_STEPS)

    def fit(batch: Tensor) -> Tensor:
        z = (batch / batch.amax(dim=1, keepdim=True)).nan_to_num(0, 0, 0)
        # A side lobe can pass for the centre, and the grid is too coarse to tell them apart.
        (low, low_cost), (high, high_cost) = search(z, grid[:, 3] < 0), search(z, grid[:, 3] >= 0)
        start = torch.where((low_cost < high_cost)[:, None], low, high)
        parameters, cost = _refine(start, z, offsets, _FINAL_STEPS)
        explained = 1 - cost / (z - z.mean(dim=1, keepdim=True)).square().sum(dim=1)
        return torch.column_stack([parameters, explained])

    batches = signal[:, near].float().split(_VOXELS_PER_BATCH)
    _, depth, f1, shift, r_squared = torch.cat(list(map(fit, batches))).T
    relative_b1 = f1.abs() / nominal
    found = (r_squared >= _MIN_R_SQUARED) & (depth > 0) & (shift.abs() <= reach)
    found &= (relative_b1 >= _RELATIVE_B1[0]) & (relative_b1 <= _RELATIVE_B1[1])
    found &= signal[:, near].isfinite().all(dim=1)
    if found.float().mean() < 0.5:
        raise InputError(
            f"the WASABI model fits only {found.float().mean():.0%} of the mask. Check that this "
            "is the WASABI series, and its offsets, B1 and pulse duration."
        )
    shift_ppm = (shift / per_ppm).masked_fill(~found, torch.nan)
    return Fields(shift_ppm, relative_b1.masked_fill(~found, torch.nan), r_squared)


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
        better = (new_cost < cost)[:, None]
        parameters = torch.where(better, parameters + step, parameters)
        fitted = torch.where(better, new_fitted, fitted)
        jacobian = torch.where(better[..., None], new_jacobian, jacobian)
        cost, damping = cost.fmin(new_cost), damping * torch.where(better, 0.3, 10)
    return parameters, cost
