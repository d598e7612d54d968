"""B0 correction. The shift is where the water dip appears: Z_corrected(w) = Z(w + shift).

All voxels share their offsets, so both splines are linear maps that are built once.
"""

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.checks import MAX_B0_SHIFT_PPM
from cestlearn.core.devices import batch_size
from cestlearn.core.errors import InputError
from cestlearn.core.precision import full_precision
from cestlearn.core.splines import along_piece, merge_close_samples, sample_weights
from cestlearn.core.tensors import some_columns
from cestlearn.core.threads import by_batches

_WINDOW_PPM = MAX_B0_SHIFT_PPM + 1
_GRID_STEP_PPM = 0.02
_BROAD_BANDWIDTH_PPM, _BROAD_GRID_POINTS = 0.6, 41
_BROAD, _NARROW = 0.5, 0.6
"""A dip's curvature per ppm² over its depth. Lorentzians of 4 and 3 ppm have about these."""
_VOXELS_PER_BATCH, _BYTES_IN_CPU_CACHE = 4096, 2**19


@full_precision()
def estimate_shift(z: Tensor, offsets_ppm: Tensor) -> Tensor:
    """Find the minimum of a smoothing spline through each spectrum, in ppm.

    `z` is (n_voxels, n_offsets) over ascending offsets. The result is NaN where the spline has no
    minimum inside the search range. Noise moves the minimum along the flat bottom of a broad dip,
    so that gets a stiffer spline. A narrow one does not, since its flanks would pull it aside.
    """
    near = offsets_ppm.abs() <= _WINDOW_PPM
    samples = offsets_ppm[near].numpy()
    knots = merge_close_samples(samples) @ samples
    if len(knots) < 5 or not (knots[0] < 0 < knots[-1]) or np.abs(knots).min() > 0.5:
        raise InputError(
            "too few offsets lie around 0 ppm to locate the water dip. Give a B0 map, or switch "
            "B0 correction off with `b0_correction=False`."
        )
    spacing = np.median(np.diff(np.sort(knots[np.argsort(np.abs(knots))[:5]])))
    # Each sample weighs as much as the stretch that it covers, or a densely sampled flank would
    # push the minimum away.
    weights = np.gradient(knots) / spacing
    supple, stiff = (
        sample_weights(samples, width**4 / spacing, weights)
        for width in (spacing, max(spacing, _BROAD_BANDWIDTH_PPM))
    )
    low, high = max(knots[0], -MAX_B0_SHIFT_PPM), min(knots[-1], MAX_B0_SHIFT_PPM)
    fine = np.arange(low, high + _GRID_STEP_PPM / 2, _GRID_STEP_PPM)
    coarse, coarse_step = np.linspace(low, high, _BROAD_GRID_POINTS, retstep=True)
    to_fine, to_coarse, to_curvature, to_ends = (
        torch.from_numpy(matrix.T).to(z)
        for matrix in (supple(fine), stiff(coarse), stiff.bend(coarse), stiff(knots[[0, -1]]))
    )

    def locate(batch: Tensor) -> Tensor:
        shift, curves = low + _GRID_STEP_PPM * minimum_index(batch @ to_fine), batch @ to_coarse
        bottom = curves.gather(1, lowest := _lowest(curves))
        # From the lower end, so that a dip on a slope, such as that of fat, counts as narrow.
        depth = ((batch @ to_ends).amin(dim=1, keepdim=True) - bottom).clamp_min(1e-6)
        sharpness = ((batch @ to_curvature).gather(1, lowest) / depth)[:, 0]
        broadness = ((_NARROW - sharpness) / (_NARROW - _BROAD)).clamp(0, 1)
        change = low + coarse_step * minimum_index(curves) - shift
        return shift + broadness * change.nan_to_num(0)

    size = batch_size(z.device, _VOXELS_PER_BATCH, 8 * len(fine))
    return by_batches(locate, size, some_columns(z, near))


def _lowest(curves: Tensor) -> Tensor:
    """Return the column (n, 1) of each row's minimum. NumPy's search is vectorised, torch's not."""
    if not curves.is_cpu:
        return curves.argmin(dim=1, keepdim=True)
    return torch.from_numpy(curves.detach().numpy().argmin(axis=1))[:, None]


def minimum_index(curves: Tensor) -> Tensor:
    """Locate each row's minimum between its columns, by a parabola. It is NaN at either end."""
    lowest = _lowest(curves)
    inner = lowest.clamp(1, curves.shape[1] - 2)
    before, at, after = (curves.gather(1, inner + step) for step in (-1, 0, 1))
    vertex = inner + (before - after) / (2 * (before - 2 * at + after).clamp_min(1e-12))
    return vertex.masked_fill(lowest != inner, torch.nan)[:, 0]


@full_precision()
def apply_shift(z: Tensor, offsets_ppm: Tensor, shift_ppm: Tensor) -> Tensor:
    """Read a cubic spline through each spectrum at its offsets plus its shift.

    Beyond the outermost samples the spectrum is held constant, since extrapolation amplifies noise.
    """
    spline = sample_weights(offsets_ppm.numpy())
    knots, to_values, to_bends = (torch.from_numpy(part.T).to(z) for part in spline)
    offsets = offsets_ppm.to(z)
    pieces, pattern = _pieces_read(knots, offsets, shift_ppm.detach().to(z))
    lefts, gaps = knots[pieces], knots.diff()[pieces]

    def resample(batch: Tensor, shift: Tensor, own: Tensor) -> Tensor:
        piece, left, gap = (table.index_select(0, own) for table in (pieces, lefts, gaps))
        t = ((offsets + shift[:, None]).clamp(offsets[0], offsets[-1]) - left) / gap
        values = batch if len(knots) == len(offsets) else batch @ to_values
        ends = (
            at_knots[:, step:].gather(1, piece)
            for at_knots in (values, batch @ to_bends)
            for step in (0, 1)
        )
        return along_piece(t, gap, *ends)

    in_cache = 1 + _BYTES_IN_CPU_CACHE // (len(offsets) * z.itemsize)
    size = batch_size(z.device, in_cache, 64 * len(offsets))
    return by_batches(resample, size, z, shift_ppm.to(z), pattern)


def _pieces_read(knots: Tensor, offsets: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
    """Return patterns (n, n_offsets) of the pieces that offsets lie in, and each shift's pattern.

    The pieces change only at the shifts that put an offset on a knot, so most voxels share theirs.
    """
    onto_knot = knots[1:-1] - offsets[:, None]
    changes = torch.cat([knots.new_tensor([-torch.inf]), onto_knot.unique()])
    passed = torch.searchsorted(changes, shifts.contiguous(), right=True) - 1
    occurs = passed.bincount(minlength=len(changes)) > 0
    last = changes[occurs].repeat(len(offsets), 1)
    pieces = torch.searchsorted(onto_knot, last, right=True).T.contiguous()
    return pieces, (occurs.cumsum(0) - 1)[passed]


def noise_gain(offsets_ppm: Tensor, shift_ppm: Tensor) -> Tensor:
    """Return, for each shift, the share of white noise's variance that `apply_shift` leaves.

    Interpolation smooths noise. That shrinks a fit's residual, but not its parameters' errors.
    """
    offsets, shifts = offsets_ppm.numpy(), np.linspace(-MAX_B0_SHIFT_PPM, MAX_B0_SHIFT_PPM, 401)
    wanted = (offsets + shifts[:, None]).clip(offsets[0], offsets[-1])
    gains = sample_weights(offsets).squared_weights(wanted).mean(axis=1)
    return torch.from_numpy(np.interp(shift_ppm.cpu().numpy(), shifts, gains)).to(shift_ppm)
