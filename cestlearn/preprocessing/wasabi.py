"""B0 and B1 from WASABI: the Rabi oscillation that one short block pulse leaves over the offsets.

Z = c |1 - d f1² / (f1² + δ²) sin²(π tp √(f1² + δ²))|, where f1 is B1 and δ the detuning, in Hz.
It has many local minima, so a grid search starts the least-squares fit.
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from cestlearn.core.checks import MAX_B0_SHIFT_PPM
from cestlearn.core.errors import InputError
from cestlearn.fitting.backends.torch_backend import least_squares
from cestlearn.fitting.result import r_squared
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT

_WINDOW_PPM = 10.0
_MIN_SAMPLES = 12
_RELATIVE_B1 = (0.3, 1.8)
_SEARCHED_B1 = (0.25, 2.4)
"""Wider than what is accepted, or a field beyond that would pass for one within."""
_DEPTHS = (1.0, 1.3, 1.6, 1.9)
"""The values of d on the grid. Above 1 the pulse inverts, and the magnitude folds Z up again."""
_MAX_DEPTH = 2.5
"""A full inversion gives 2. Unbounded, a side lobe at 3 fits measured liquids just as well."""
_UNBOUNDED = 100.0
"""Far beyond any c, and any frequency in cycles."""
_GRID_CYCLES = 0.035
"""The grid's step in B1 and in the shift, as cycles during the pulse."""
_MAX_CYCLES = 4.0
_N_STARTS = 4
"""A side lobe can pass for the centre, and the grid is too coarse to tell them apart."""
_TRIAL_STEPS, _FINAL_STEPS = 3, 20
_MIN_R_SQUARED = 0.85
_VOXELS_PER_SEARCH, _VOXELS_PER_BATCH = 512, 4096


@dataclass(frozen=True)
class Pulse:
    """The nominal B1 and the duration of the block pulse, and the scanner's frequency."""

    b1_ut: float
    duration_s: float
    frequency_mhz: float


@dataclass(frozen=True, eq=False)
class Fields:
    """The B0 shift, B1 and the fit's R², each (n_voxels,). The fields are NaN where it fails."""

    shift_ppm: Tensor
    relative_b1: Tensor
    r_squared: Tensor


def fit_wasabi(signal: Tensor, offsets_ppm: Tensor, pulse: Pulse) -> Fields:
    """Fit B0 and B1 to `signal` (n_voxels, n_offsets), which needs neither normalising nor M0."""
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

    lower = offsets.new_tensor([0, 0, 0, -_UNBOUNDED])
    upper = offsets.new_tensor([_UNBOUNDED, _MAX_DEPTH, _UNBOUNDED, _UNBOUNDED])
    refine = partial(least_squares, partial(_spectrum_and_jacobian, offsets=offsets))

    def fit(batch: Tensor) -> Tensor:
        z = (batch / batch.amax(dim=1, keepdim=True)).nan_to_num(0, 0, 0)
        starts = torch.cat([search.starts(part) for part in z.split(_VOXELS_PER_SEARCH)])
        repeated = z.repeat_interleave(_N_STARTS, dim=0)
        trials = refine(repeated, starts.clamp(lower, upper), lower, upper, _TRIAL_STEPS)
        best = trials.cost.view(-1, _N_STARTS).nan_to_num(torch.inf).argmin(dim=1)
        start = trials.parameters[best + _N_STARTS * torch.arange(len(z))]
        final = refine(z, start, lower, upper, _FINAL_STEPS)
        return torch.column_stack([final.parameters, r_squared(z, final.cost)])

    batches = signal[:, near].float().split(_VOXELS_PER_BATCH)
    *_, f1, shift, explained = torch.cat(list(map(fit, batches))).T
    relative_b1 = f1 / nominal
    found = (explained >= _MIN_R_SQUARED) & (shift > offsets.min()) & (shift < offsets.max())
    found &= (relative_b1 >= _RELATIVE_B1[0]) & (relative_b1 <= _RELATIVE_B1[1])
    found &= signal[:, near].isfinite().all(dim=1)
    if found.float().mean() < 0.5:
        raise InputError(
            f"the WASABI model fits only {found.float().mean():.0%} of the mask. Check that this "
            "is the WASABI series, and its offsets, B1 and pulse duration."
        )
    shift_ppm = (shift / per_ppm).masked_fill(~found, torch.nan)
    return Fields(shift_ppm, relative_b1.masked_fill(~found, torch.nan), explained)


class _Search:
    """The model's shapes on a grid of shift, depth and B1."""

    def __init__(self, offsets: Tensor, nominal: float, reach: float):
        shifts = torch.arange(-reach, reach, _GRID_CYCLES)
        f1 = torch.arange(nominal * _SEARCHED_B1[0], nominal * _SEARCHED_B1[1], _GRID_CYCLES)
        grid = torch.cartesian_prod(shifts, torch.ones(1), torch.tensor(_DEPTHS), f1)
        self.grid = grid.roll(-1, dims=1)
        atoms = _spectrum_and_jacobian(self.grid, offsets)[0]
        self.means = atoms.mean(dim=1)
        self.lengths = (atoms - self.means[:, None]).norm(dim=1).clamp_min(1e-6)
        self.shapes = ((atoms - self.means[:, None]) / self.lengths[:, None]).T.contiguous()
        self.n_shifts = len(shifts)

    def starts(self, z: Tensor) -> Tensor:
        """Return each spectrum's best local optima over the shift: (n_voxels * _N_STARTS, 4)."""
        matches = (z @ self.shapes).view(len(z), self.n_shifts, -1)
        profile = matches.amax(dim=2)
        is_peak = profile == max_pool1d(profile[:, None], 3, 1, 1)[:, 0]
        match, shift = (profile * is_peak).topk(_N_STARTS, dim=1)
        within = matches[torch.arange(len(z))[:, None], shift].argmax(dim=2)
        best = shift * matches.shape[2] + within
        starts, gain = self.grid[best], match / self.lengths[best]
        starts[..., 0] = gain + z.mean(dim=1, keepdim=True) - gain * self.means[best]
        starts[..., 1] *= gain / starts[..., 0]
        return starts.flatten(0, 1)


def _spectrum_and_jacobian(parameters: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return Z (n, n_offsets) and its Jacobian (n, 4, n_offsets), from rows of c, d, f1, shift."""
    c, d, f1, shift = parameters.T[..., None]
    detuning = offsets - shift
    squared = (f1.square() + detuning.square()).clamp_min(1e-12)
    angle = math.pi * squared.sqrt()
    sine = angle.sin().square() / squared
    slope = 2 * f1.square() * (angle * (2 * angle).sin() / (2 * squared) - sine) / squared
    turned = f1.square() * sine
    signed = 1 - d * turned
    shape, gain = signed.abs(), -c * signed.sign()
    by_f1, by_shift = d * f1 * (2 * sine + slope), -d * detuning * slope
    return c * shape, torch.stack([shape, gain * turned, gain * by_f1, gain * by_shift], dim=1)
