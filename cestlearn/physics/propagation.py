"""Water's Z after a pulse train, from matrix exponentials of the full Bloch-McConnell equations.

All pulses are equal, so one pulse and one gap are propagated, and their product is raised to a
power. Two things keep the steps within a shaped pulse few:

- Each spin is described in a frame that tilts with its effective field. In a fixed frame, steps
  of length dt would saturate at false sidebands 1 / dt from every pool, unless there are hundreds.
- With each pool scaled by the root of its fraction, reversing time transposes the equations. The
  second half of a symmetric pulse is then the transpose of the first.

The state holds z, x and y of the spins, the semisolid's z, the partner under transposition of the
constant that drives recovery, and that constant. Water's z comes first.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cestlearn.physics.saturation import Saturation
from cestlearn.physics.slow_modes import Spin, Spins

TAYLOR_RADIUS = 0.5
"""Up to this norm, six terms of the series give an exponential to the precision of float32."""
_FEWEST_STEPS, _MOST_STEPS, _LONGEST_STEP_S = 20, 96, 0.003
_LARGEST_CHANGE = 0.17
"""The share of its peak by which a pulse may change within a step."""
_STRICT_STEPS = 3
_SYMMETRIC = 0.01
_SPOILED = 16.0
"""A spoiler leaves exp(-16) of the transverse magnetisation."""


class Train(NamedTuple):
    """The propagators of n samples, each the exponential of a sparse matrix."""

    entries: Tensor
    """(n_entries, n_factors, n). The factors are the steps of a pulse, the gap and the delay."""
    state: Tensor
    """The state before the first pulse, (size, n)."""
    places: Tensor
    """The row and the column of each entry, (2, n_entries)."""
    signs: Tensor
    """What reversing time does to each component, (size,)."""
    mirrored: bool
    """Whether the steps are only the first half of a symmetric pulse."""
    n_pulses: int


Play = Callable[[Train], Tensor]
"""A function that returns water's z (n,) at the readout."""


def play(train: Train) -> Tensor:
    """Return water's z (n,) at the readout. This is the `Play` for any device and precision."""
    size, (rows, columns) = len(train.state), train.places
    factors = []
    for entries in train.entries.unbind(1):
        matrix = entries.new_zeros(entries.shape[1], size, size)
        matrix[:, rows, columns] = entries.T
        factors.append(_exponential(matrix))
    pulse, *steps, gap, delay = factors
    for step in steps:
        pulse = step @ pulse
    if train.mirrored:
        order, signs = [*range(size - 2), size - 1, size - 2], train.signs.to(pulse)
        pulse = (pulse.mT[:, order][:, :, order] * (signs[:, None] * signs)) @ pulse
    earlier = torch.linalg.matrix_power(gap @ pulse, train.n_pulses - 1)
    return (delay[:, :1] @ (pulse @ (earlier @ train.state.T[:, :, None])))[:, 0, 0]


def propagated_z(
    spins: Spins,
    nutation: Tensor,
    initial: Tensor,
    offset_rad_s: Tensor,
    saturation: Saturation,
    play: Play = play,
) -> Tensor:
    """Return water's Mz / M0 at the readout. All tensors broadcast together.

    `nutation` is the peak ω1 in rad/s, `initial` every pool's Mz / M0 before the saturation, and
    `offset_rad_s` the RF's offset from the scanner's frequency.
    """
    groups = [spins.water, *spins.solutes, spins.semisolid or (), (nutation, initial, offset_rad_s)]
    shape = np.broadcast_shapes(*(value.shape for group in groups for value in group))

    def flat(value: Tensor) -> Tensor:
        return value.expand(shape).reshape(1, 1, -1)

    columns = zip(spins.water, *spins.solutes, strict=True)
    stacked = Spin(*(torch.cat(list(map(flat, column))) for column in columns))
    semisolid = [flat(value) for value in spins.semisolid or ()]
    factors, mirrored = _factors(stacked, flat(nutation), flat(offset_rad_s), saturation)
    places, entries = _generators(stacked, semisolid, factors)

    count = len(stacked.fraction)
    roots = torch.cat([stacked.fraction, *semisolid[:1]]).sqrt() * flat(initial)
    zero = torch.zeros_like(roots[:1])
    state = torch.cat([roots[:count], *[zero] * (2 * count), roots[count:], zero, zero + 1])[:, 0]
    signs = torch.ones(len(state))
    signs[2 * count : 3 * count] = -1
    return play(Train(entries, state, places, signs, mirrored, saturation.n_pulses)).view(shape)


class _Factors(NamedTuple):
    """What sets each exponential apart. All broadcast to (n_spins, n_factors, n)."""

    time_s: Tensor
    nutation: Tensor
    tilt: Tensor
    """The angle of each spin's frame about y."""
    turn: Tensor
    """How much that angle grows."""
    precession: Tensor
    """The angle about z that the detuning makes."""
    spoiling: Tensor


def _factors(
    spins: Spin, nutation: Tensor, offset_rad_s: Tensor, saturation: Saturation
) -> tuple[_Factors, bool]:
    """Return the steps of a pulse, the gap and the delay, and whether the steps are mirrored."""
    d, pulse_s = spins.detuning, saturation.pulse_s

    def listed(*values: float) -> Tensor:
        return d.new_tensor(values)[None, :, None]

    # A step of no length turns the frames at a pulse's edge.
    if saturation.is_shaped:
        (times, middles, blur, ends), mirrored = _steps(saturation)
        # A frame need not tilt near resonance or in a broad line, where there are no sidebands.
        resolved = 1.5 / times[1]
        scale = 1 / (d**4 + (resolved + spins.exchange_rate + spins.r2) ** 4)
        slope = nutation * d**3 * scale
        tilt = (listed(*middles, 0, 0) * slope).atan()
        turn = (listed(0, *ends, ends[-1], ends[-1]) * slope).atan().diff(dim=1)
        # Near resonance the pulse's bandwidth counts, and steps would narrow it.
        amplitudes = listed(*middles, 0, 0) - listed(*blur, 0, 0) * (resolved**4 * scale)
    elif saturation.spin_lock:
        times, amplitudes, mirrored = [0.0, pulse_s / 2], listed(0, 1, 0, 0), True
        to_field = torch.atan2(nutation.where(d[:1] >= 0, -nutation), d[:1].abs())
        tilt, turn = listed(0), listed(-1, 0, 0, 0) * to_field
    else:
        times, amplitudes, mirrored = [pulse_s], listed(1, 0, 0), False
        tilt = turn = listed(0)

    # Without RF, the scanner's frame has the smaller detunings, which saves squarings.
    free, slip = d + offset_rad_s, offset_rad_s * (saturation.slip_s or 0)
    in_gap = free * saturation.gap_s - slip.remainder(2 * math.pi)
    precession = torch.cat([listed(*times) * d, in_gap, free * saturation.delay_s], dim=1)
    spoiling = listed(*[0] * len(times), _SPOILED if saturation.slip_s is None else 0, 0)
    time_s = listed(*times, saturation.gap_s, saturation.delay_s)
    return _Factors(time_s, amplitudes * nutation, tilt, turn, precession, spoiling), mirrored


def _generators(spins: Spin, semisolid: list[Tensor], factors: _Factors) -> tuple[Tensor, Tensor]:
    """Return the places and the entries of A t in dM/dt = A M, for each factor."""
    fraction, k, r1, r2, _ = spins
    time_s, w, tilt, turn, precession, spoiling = factors
    count = len(fraction)
    z, x, y = torch.arange(3 * count).view(3, -1)
    s, partner, one = (
        3 * count + torch.tensor([[0], [1], [2]]) - torch.tensor(0 if semisolid else 1)
    )
    tilt = tilt.expand(count, -1, -1)
    cos, sin, roots = tilt.cos(), tilt.sin(), fraction.sqrt()
    loss = torch.cat([(fraction * k).sum(dim=0, keepdim=True), k[1:]])
    along, source, entries = r1 + loss, roots * r1 * time_s, []
    if semisolid:
        s_fraction, s_k, s_r1, absorption = semisolid
        along = torch.cat([along[:1] + s_fraction * s_k, along[1:]])
        link, s_source = s_fraction.sqrt() * s_k * time_s, s_fraction.sqrt() * s_r1 * time_s
        entries += [
            (s, s, -(s_k + s_r1 + absorption * w[:1].square()) * time_s),
            *_pair(x[:1], s, -link * sin[:1]),
            *_pair(z[:1], s, link * cos[:1]),
            (s, one, s_source),
            (partner, s, s_source),
        ]
    across, along = -(r2 + loss) * time_s - spoiling, -along * time_s
    excess, flip, link = (across - along) * sin, w * time_s, (roots * k)[1:] * time_s
    shifted, mixed, between = excess * sin, excess * cos, tilt[1:] - tilt[:1]
    straight, skew = link * between.cos(), link * between.sin()
    source_x, source_z = -source * sin, source * cos
    entries += [
        (x, x, across - shifted),
        (y, y, across),
        (z, z, along + shifted),
        (x, z, mixed - turn),
        (z, x, mixed + turn),
        *_pair(x, y, precession * cos + flip * sin, opposite=True),
        *_pair(y, z, flip * cos - precession * sin, opposite=True),
        *_pair(x[:1], x[1:], straight),
        *_pair(y[:1], y[1:], link),
        *_pair(z[:1], z[1:], straight),
        *_pair(x[:1], z[1:], skew),
        *_pair(z[:1], x[1:], -skew),
        (x, one, source_x),
        (z, one, source_z),
        (partner, x, source_x),
        (partner, z, source_z),
    ]
    places = [torch.stack(torch.broadcast_tensors(rows, columns)) for rows, columns, _ in entries]
    return torch.cat(places, dim=1), torch.cat([values for _, _, values in entries])


def _pair(
    rows: Tensor, columns: Tensor, value: Tensor, opposite: bool = False
) -> list[tuple[Tensor, Tensor, Tensor]]:
    return [(rows, columns, value), (columns, rows, -value if opposite else value)]


@lru_cache(64)
def _steps(saturation: Saturation) -> tuple[list[list[float]], bool]:
    """Return four lists over a pulse's steps, and whether they are the half of a symmetric pulse.

    The lists have each step's length, its amplitude, what steps blur of that, and its last value.
    """
    values, pulse_s = np.array(saturation.envelope), saturation.pulse_s
    steepest = np.abs(np.diff(values)).max() * len(values)
    wanted = max(_FEWEST_STEPS, steepest / _LARGEST_CHANGE, pulse_s / _LONGEST_STEP_S)
    count = min(2 * math.ceil(wanted / 2), _MOST_STEPS)
    count *= _STRICT_STEPS if saturation.strict else 1
    symmetric = bool(np.abs(values - values[::-1]).max() < _SYMMETRIC)
    values = (values + values[::-1]) / 2 if symmetric else values
    first, last = 1.5 * values[[0, -1]] - 0.5 * values[[1, -2]]
    times = np.r_[0, (np.arange(len(values)) + 0.5) / len(values), 1]
    fine = np.interp(np.linspace(0, 1, 32 * count + 1), times, np.r_[first, values, last])
    means = ((fine[1:] + fine[:-1]) / 2).reshape(count, -1).mean(axis=1)
    blur = np.pad(np.diff(means, 2), 1, mode="edge") / 24
    steps = np.zeros((4, count + 2))
    steps[0, 1:-1], steps[1, 1:-1], steps[2, 1:-1] = pulse_s / count, means - blur, blur
    steps[3, :-1] = fine[::32]
    return (steps[:, : count // 2 + 1] if symmetric else steps).tolist(), symmetric


def _exponential(a: Tensor) -> Tensor:
    """Return exp(a) by a Taylor series and squaring.

    `torch.linalg.matrix_exp` is several times slower, above all in its gradient. Squaring
    exp(a) - 1 keeps the slow decays, which float32 would round away beside the 1.
    """
    norm = float(a.detach().abs().sum(dim=2).nan_to_num(0, 0).max()) if len(a) else 0.0
    squarings = max(math.ceil(math.log2(norm / TAYLOR_RADIUS + 1e-9)), 0)
    a = a * 0.5**squarings
    square = a @ a
    cube = square @ a
    low = a.add(square, alpha=1 / 2).add_(cube, alpha=1 / 6)
    high = a.add(square, alpha=1 / 5).add_(cube, alpha=1 / 30)
    less_one = torch.baddbmm(low, cube, high, alpha=1 / 24)
    for _ in range(squarings):
        less_one = torch.baddbmm(less_one, less_one, less_one, beta=2)
    return less_one + torch.eye(a.shape[1]).to(a)
