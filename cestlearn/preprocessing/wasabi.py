"""B0 and B1 from WASABI: the Rabi oscillation that one short block pulse leaves over the offsets.

Z = c |1 - d f1² / (f1² + δ²) sin²(π tp √(f1² + δ²))|, where f1 is B1 and δ the detuning, in Hz.
It has many local minima, so a grid search starts the least-squares fit. Where a side lobe fits
about as well as the centre, the voxel's neighbours decide, because B0 is smooth.
"""

import math
from dataclasses import dataclass
from functools import partial

import scipy
import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from cestlearn.core.checks import MAX_B0_SHIFT_PPM
from cestlearn.core.errors import InputError, about, listed
from cestlearn.core.header import Header
from cestlearn.core.scan import Grid, Series
from cestlearn.core.threads import product
from cestlearn.fitting.backends.torch_backend import least_squares
from cestlearn.fitting.result import r_squared
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT
from cestlearn.settings.scans import Reading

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
_CLEARLY_WORSE = 8.0
"""A minimum with this many times the lowest cost is no rival, even if the model is a little off."""
_SAME_LOBE_CYCLES = 0.25
_VOXELS_FOR_FREQUENCY = 256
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


def map_fields(series: Series, grid: Grid, reading: Reading) -> tuple[Fields, str]:
    """Fit a WASABI series in the voxels of `grid`, and describe the fit in a sentence.

    A sequence file for another frequency was either played as it is, or made again for the
    scanner. The period of the oscillation shows which.
    """
    header, offsets_ppm = series.header, series.offsets_ppm
    with about(series.source):
        pulse = _pulse_of(header, reading)
        step = (
            f"WASABI fit for {pulse.b1_ut:.3g} µT and {1000 * pulse.duration_s:g} ms, at "
            f"{pulse.frequency_mhz:g} MHz"
        )
        if header.played_per_listed != 1:
            sample = series.signal[:: math.ceil(len(series.signal) / _VOXELS_FOR_FREQUENCY)]
            played_ppm = offsets_ppm * header.played_per_listed
            as_listed, as_played = (
                _fit(sample, offsets, pulse).r_squared for offsets in (offsets_ppm, played_ppm)
            )
            step += f". The sequence file was made for {header.design_frequency_mhz:g} MHz, and "
            if (as_played - as_listed).nanmedian() >= 0:
                offsets_ppm, step = played_ppm, f"{step}its offsets in Hz fit the images best"
            else:
                step += "its offsets in ppm fit the images best"
        mask = grid.mask if grid.is_image else None
        return fit_wasabi(series.signal, offsets_ppm, pulse, mask), step


def _pulse_of(header: Header, reading: Reading) -> Pulse:
    """Return the WASABI pulse, from the user's settings or else from the series' header."""
    duration_s = reading.wasabi_pulse_ms / 1000 if reading.wasabi_pulse_ms else header.pulse_s
    b1_ut = reading.wasabi_b1_ut or header.peak_b1_ut or header.b1_ut
    if b1_ut and duration_s and header.frequency_mhz:
        return Pulse(b1_ut, duration_s, header.frequency_mhz)
    values = {
        "`wasabi_b1_ut`": b1_ut,
        "`wasabi_pulse_ms`": duration_s,
        "`frequency_mhz`": header.frequency_mhz,
    }
    missing = [name for name, value in values.items() if not value]
    raise InputError(f"WASABI needs values that the files lack. Give {listed(missing)}.")


def fit_wasabi(
    signal: Tensor, offsets_ppm: Tensor, pulse: Pulse, mask: Tensor | None = None
) -> Fields:
    """Fit B0 and B1 to `signal` (n_voxels, n_offsets), which needs neither normalising nor M0.

    `mask` (x, y, z) says where the voxels lie. Without it, each takes its lowest minimum.
    """
    fields = _fit(signal, offsets_ppm, pulse, mask)
    if (share := fields.shift_ppm.isfinite().float().mean()) < 0.5:
        raise InputError(
            f"the WASABI model fits only {share:.0%} of the mask. Check that this is the WASABI "
            "series, and its offsets, B1 and pulse duration."
        )
    return fields


def _fit(signal: Tensor, offsets_ppm: Tensor, pulse: Pulse, mask: Tensor | None = None) -> Fields:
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
            f"{pulse.b1_ut:g} µT for {1000 * pulse.duration_s:g} ms is not a WASABI pulse. A "
            "typical one has 3.7 µT for 5 ms. Check that these are the WASABI scan's values."
        )
    # From here on, frequencies are in cycles during the pulse.
    offsets = (per_ppm * offsets_ppm[near]).float()
    search = _Search(offsets, nominal, reach=(MAX_B0_SHIFT_PPM + 0.2) * per_ppm)

    lower = offsets.new_tensor([0, 0, 0, -_UNBOUNDED])
    upper = offsets.new_tensor([_UNBOUNDED, _MAX_DEPTH, _UNBOUNDED, _UNBOUNDED])
    refine = partial(least_squares, partial(_spectrum_and_jacobian, offsets=offsets))

    def minima(z: Tensor) -> Tensor:
        starts = torch.cat([search.starts(part) for part in z.split(_VOXELS_PER_SEARCH)])
        repeated = z.repeat_interleave(_N_STARTS, dim=0)
        trials = refine(repeated, starts.clamp(lower, upper), lower, upper, _TRIAL_STEPS)
        return torch.column_stack([trials.parameters, trials.cost]).view(len(z), _N_STARTS, -1)

    def finish(z: Tensor, start: Tensor) -> Tensor:
        final = refine(z, start, lower, upper, _FINAL_STEPS)
        return torch.column_stack([final.parameters, r_squared(z, final.cost)])

    signal = signal[:, near].float()
    spectra = (signal / signal.amax(dim=1, keepdim=True)).nan_to_num(0, 0, 0)
    batches = spectra.split(_VOXELS_PER_BATCH)
    trials, voxels = torch.cat(list(map(minima, batches))), torch.arange(len(signal))
    costs = trials[..., 4].nan_to_num(torch.inf)
    best, found = costs.argmin(dim=1), signal.isfinite().all(dim=1)
    if mask is not None:
        explained = r_squared(spectra, costs.amin(dim=1))
        best, found = _choose_lobes(
            trials[..., 3], costs, found & (explained >= _MIN_R_SQUARED), mask
        )
    starts = trials[voxels, best, :4].split(_VOXELS_PER_BATCH)
    *_, f1, shift, explained = torch.cat(list(map(finish, batches, starts))).T
    relative_b1 = f1 / nominal
    found &= (explained >= _MIN_R_SQUARED) & (shift > offsets.min()) & (shift < offsets.max())
    found &= (relative_b1 >= _RELATIVE_B1[0]) & (relative_b1 <= _RELATIVE_B1[1])
    shift_ppm = (shift / per_ppm).masked_fill(~found, torch.nan)
    return Fields(shift_ppm, relative_b1.masked_fill(~found, torch.nan), explained)


def _choose_lobes(
    shifts: Tensor, costs: Tensor, usable: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """Choose among each voxel's minima (n_voxels, n_starts), and tell where that has succeeded.

    The voxels with the clearest minimum keep it. From them, the choice spreads to the others,
    which need a good minimum at the shift of the nearest voxel that is decided.
    """
    lowest, best = costs.min(dim=1, keepdim=True)
    is_other = (shifts - shifts.gather(1, best)).abs() > _SAME_LOBE_CYCLES
    margin = costs.masked_fill(~is_other, torch.inf).amin(dim=1) / lowest[:, 0]
    best = best[:, 0]
    if not usable.any():
        return best, usable
    decided = usable & (margin >= margin[usable].nanmedian().clamp_max(_CLEARLY_WORSE))
    costs = costs.masked_fill(costs > _CLEARLY_WORSE * lowest, torch.inf)
    places, volume = mask.nonzero(), torch.empty(mask.shape)
    while len(rest := (usable & ~decided).nonzero()[:, 0]):
        volume.fill_(torch.nan)[mask] = shifts.gather(1, best[:, None])[:, 0].where(
            decided, torch.nan
        )
        nearest = scipy.ndimage.distance_transform_edt(
            volume.isnan().numpy(), return_distances=False, return_indices=True
        )
        expected = volume[tuple(torch.from_numpy(nearest)[:, *places[rest].T].long())]
        is_far = (shifts[rest] - expected[:, None]).abs() > _SAME_LOBE_CYCLES
        cost, choice = costs[rest].masked_fill(is_far, torch.inf).min(dim=1)
        if not (agrees := cost.isfinite()).any():
            break
        best[rest[agrees]], decided[rest[agrees]] = choice[agrees], True
    return best, decided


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
        matches = product(z, self.shapes).view(len(z), self.n_shifts, -1)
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
