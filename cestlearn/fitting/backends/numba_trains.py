"""`physics.propagation.play` in Numba, with its gradient. It computes in float32 on a CPU.

The readout is z = trace(H W), with W the product of all propagators and H the initial state in
water's column. The gradient by any factor of W is the product of the others, taken round the
trace. It passes through an exponential or a power as a derivative in that direction does.

A matrix is a flat array of `size` rows, padded with zeros to whole vectors and whole blocks.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.threads import run_tasks
from cestlearn.fitting.backends.compiling import entry_point, inner
from cestlearn.fitting.backends.lanes import WIDTH, broadcast, load, store
from cestlearn.physics.propagation import TAYLOR_RADIUS, Train

_BLOCK = 6
_MOST_SQUARINGS = 40
_SAMPLES_PER_TASK = 256
_Array = np.ndarray[Any, Any]


def play(train: Train) -> Tensor:
    """Return water's z (n,) at the readout."""
    wanted = torch.is_grad_enabled() and (train.entries.requires_grad or train.state.requires_grad)
    z: Tensor = _Play.apply(train.entries.float(), train.state.float(), train, wanted)
    return z.to(train.entries)


class _Play(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, entries: Tensor, state: Tensor, train: Train, wanted: bool) -> Tensor:
        n = state.shape[1]
        inputs = [values.detach().contiguous().numpy() for values in (entries, state)]
        slopes = [np.empty_like(values) for values in inputs]
        layout = train.places.numpy(), train.signs.numpy(), train.mirrored, train.n_pulses
        z = np.empty(n, np.float32)

        def work(first: int) -> None:
            _kernel(*inputs, *layout, first, min(first + _SAMPLES_PER_TASK, n), wanted, z, *slopes)

        run_tasks(work, range(0, max(n, 1), _SAMPLES_PER_TASK))
        context.slopes = slopes
        return torch.from_numpy(z)

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        return *(torch.from_numpy(slope) * weights for slope in context.slopes), None, None


@inner
def _multiply(m: _Array, out: int, a: int, b: int, size: int, plus: int, weight: float) -> None:
    """Set m[out] to m[a] m[b] + weight m[plus]. `out` may be `plus`, but not `a` or `b`."""
    rows, vectors = m.shape[1], m.shape[2] // WIDTH
    for i in range(0, rows, _BLOCK):
        for j in range(vectors):
            at, w = (plus * rows + i) * vectors + j, broadcast(weight)
            c0, c1 = w * load(m, at), w * load(m, at + vectors)
            c2, c3 = w * load(m, at + 2 * vectors), w * load(m, at + 3 * vectors)
            c4, c5 = w * load(m, at + 4 * vectors), w * load(m, at + 5 * vectors)
            left, top = np.uintp(a), np.uintp(i)  # Unsigned indices skip the test for negatives.
            for k in range(np.uintp(size)):
                row = load(m, (b * rows + np.intp(k)) * vectors + j)
                c0 += m[left, top, k] * row
                c1 += m[left, top + np.uintp(1), k] * row
                c2 += m[left, top + np.uintp(2), k] * row
                c3 += m[left, top + np.uintp(3), k] * row
                c4 += m[left, top + np.uintp(4), k] * row
                c5 += m[left, top + np.uintp(5), k] * row
            at = (out * rows + i) * vectors + j
            for n, c in enumerate((c0, c1, c2, c3, c4, c5)):
                store(m, at + n * vectors, c)


@inner
def _mix(m: _Array, out: int, first: int, a: float, b: float, c: float) -> None:
    """Set m[out] to a m[first] + b m[first + 1] + c m[first + 2]."""
    length = m.shape[1] * m.shape[2] // WIDTH
    for n in range(length):
        at = first * length + n
        mixed = a * load(m, at) + b * load(m, at + length) + c * load(m, at + 2 * length)
        store(m, out * length + n, mixed)


@inner
def _copy(m: _Array, out: int, source: int) -> None:
    length = m.shape[1] * m.shape[2] // WIDTH
    for n in range(length):
        store(m, out * length + n, load(m, source * length + n))


@inner
def _reverse(m: _Array, out: int, source: int, signs: _Array) -> None:
    """Set m[out] to the propagator of the same amplitudes in the opposite order."""
    size = len(signs)
    for i in range(size):
        for j in range(size):
            row = j if j < size - 2 else 2 * size - 3 - j
            column = i if i < size - 2 else 2 * size - 3 - i
            m[out, i, j] = signs[i] * signs[j] * m[source, row, column]


# The matrices that a sample needs, by their index. Each factor's own follow from _FACTORS on.
_ZERO, _ONE, _PULSE, _BACK, _PERIOD, _POWER, _LAST, _A, _B, _C, _H, _H_PULSE = map(
    np.intp, range(12)
)
_SLOPES, _POWERS = np.intp(12), np.intp(15)
_MOST_BITS = 24
_FACTORS = _POWERS + 2 * _MOST_BITS
# Within a factor: its exponent with the square and the cube, the series' upper part, its value,
# the product of the steps up to it, and its value less 1 before each squaring.
_HIGH, _VALUE, _SO_FAR, _LESS_ONE = 3, 4, 5, 6


@inner
def _exponentiate(m: _Array, at: int, size: int, squarings: int) -> None:
    _multiply(m, at + 1, at, at, size, _ZERO, 0.0)
    _multiply(m, at + 2, at + 1, at, size, _ZERO, 0.0)
    _mix(m, at + _HIGH, at, 1 / 24, 1 / 120, 1 / 720)
    _mix(m, _A, at, 1.0, 1 / 2, 1 / 6)
    _multiply(m, at + _LESS_ONE, at + 2, at + _HIGH, size, _A, 1.0)
    for x in range(at + _LESS_ONE, at + _LESS_ONE + squarings):
        _multiply(m, x + 1, x, x, size, x, 2.0)
    _copy(m, at + _VALUE, at + _LESS_ONE + squarings)
    for i in range(size):
        m[at + _VALUE, i, i] += 1


@inner
def _through_exponential(m: _Array, at: int, size: int, squarings: int) -> None:
    """Replace the direction in m[_SLOPES] by the exponential's derivative along it."""
    _multiply(m, _SLOPES + 1, _SLOPES, at, size, _ZERO, 0.0)
    _multiply(m, _SLOPES + 1, at, _SLOPES, size, _SLOPES + 1, 1.0)
    _multiply(m, _SLOPES + 2, _SLOPES + 1, at, size, _ZERO, 0.0)
    _multiply(m, _SLOPES + 2, at + 1, _SLOPES, size, _SLOPES + 2, 1.0)
    _mix(m, _A, _SLOPES, 1.0, 1 / 2, 1 / 6)
    _mix(m, _B, _SLOPES, 1 / 24, 1 / 120, 1 / 720)
    _multiply(m, _A, at + 2, _B, size, _A, 1.0)
    _multiply(m, _A, _SLOPES + 2, at + _HIGH, size, _A, 1.0)
    now, spare = _A, _B
    for x in range(at + _LESS_ONE, at + _LESS_ONE + squarings):
        _multiply(m, spare, now, x, size, now, 2.0)
        _multiply(m, spare, x, now, size, spare, 1.0)
        now, spare = spare, now
    _copy(m, _SLOPES, now)


@entry_point
def _kernel(
    entries: _Array,
    state: _Array,
    places: _Array,
    signs: _Array,
    mirrored: bool,
    n_pulses: int,
    first: int,
    last: int,
    wanted: bool,
    z: _Array,
    entry_slopes: _Array,
    state_slopes: _Array,
) -> None:
    size, (n_entries, n_factors, _) = len(signs), entries.shape
    stride = _LESS_ONE + _MOST_SQUARINGS + 1
    shape = -(-size // _BLOCK) * _BLOCK, -(-size // WIDTH) * WIDTH
    m = np.zeros((_FACTORS + n_factors * stride, *shape), np.float32)
    for i in range(size):
        m[_ONE, i, i] = 1
    squarings, sums = np.zeros(n_factors, np.intp), np.zeros(size, np.float32)
    gap, delay = _FACTORS + (n_factors - 2) * stride, _FACTORS + (n_factors - 1) * stride
    n_bits = math.frexp(n_pulses - 1.0)[1]

    for sample in range(first, last):
        steps = _ONE
        for factor in range(n_factors):
            at = _FACTORS + factor * stride
            sums[:] = 0
            for entry in range(n_entries):
                sums[places[0, entry]] += abs(entries[entry, factor, sample])
            count = min(max(math.frexp(sums.max() / TAYLOR_RADIUS)[1], 0), _MOST_SQUARINGS)
            squarings[factor], scale = count, np.float32(0.5**count)
            for entry in range(n_entries):
                m[at, places[0, entry], places[1, entry]] = scale * entries[entry, factor, sample]
            _exponentiate(m, at, size, count)
            if at < gap:
                _multiply(m, at + _SO_FAR, at + _VALUE, steps, size, _ZERO, 0.0)
                steps = at + _SO_FAR
        _copy(m, _BACK, _ONE)
        if mirrored:
            _reverse(m, _BACK, steps, signs)
        _multiply(m, _PULSE, _BACK, steps, size, _ZERO, 0.0)
        _multiply(m, _PERIOD, gap + _VALUE, _PULSE, size, _ZERO, 0.0)
        power = _ONE  # From the highest bit: square, and multiply by the period if the bit is set.
        for bit in range(n_bits):
            at = _POWERS + 2 * bit
            other = _PERIOD if (n_pulses - 1) >> (n_bits - 1 - bit) & 1 else _ONE
            _multiply(m, at, power, power, size, _ZERO, 0.0)
            _multiply(m, at + 1, at, other, size, _ZERO, 0.0)
            power = at + 1
        _multiply(m, _LAST, delay + _VALUE, _PULSE, size, _ZERO, 0.0)
        _multiply(m, _A, _LAST, power, size, _ZERO, 0.0)
        z[sample] = 0
        for i in range(size):
            z[sample] += m[_A, 0, i] * state[i, sample]
            state_slopes[i, sample], m[_H, i, 0] = m[_A, 0, i], state[i, sample]
        if not wanted:
            continue

        _multiply(m, _C, _H, _LAST, size, _ZERO, 0.0)
        _copy(m, _A, _ZERO)
        for bit in range(n_bits):
            at = _POWERS + 2 * bit
            before = at - 1 if bit else _ONE
            _multiply(m, _B, _A, before, size, _ZERO, 0.0)
            _multiply(m, _B, before, _A, size, _B, 1.0)
            if (n_pulses - 1) >> (n_bits - 1 - bit) & 1:
                _multiply(m, _A, _B, _PERIOD, size, _ZERO, 0.0)
                _multiply(m, _A, at, _C, size, _A, 1.0)
            else:
                _copy(m, _A, _B)
        _multiply(m, _C, power, _H, size, _ZERO, 0.0)
        _multiply(m, _H_PULSE, _C, delay + _VALUE, size, _ZERO, 0.0)
        _multiply(m, _H_PULSE, _A, gap + _VALUE, size, _H_PULSE, 1.0)
        _multiply(m, _LAST, _PULSE, _C, size, _ZERO, 0.0)  # The delay's direction.
        _multiply(m, _PERIOD, _PULSE, _A, size, _ZERO, 0.0)  # The gap's.
        _copy(m, _B, _ZERO)
        if mirrored:
            _multiply(m, _A, steps, _H_PULSE, size, _ZERO, 0.0)
            _reverse(m, _B, _A, signs)
        _multiply(m, _C, _H_PULSE, _BACK, size, _B, 1.0)
        for factor in range(n_factors - 1, -1, -1):
            at = _FACTORS + factor * stride
            if at >= gap:
                _copy(m, _SLOPES, _PERIOD if at == gap else _LAST)
            else:
                _multiply(
                    m, _SLOPES, at - stride + _SO_FAR if factor else _ONE, _C, size, _ZERO, 0.0
                )
                _multiply(m, _A, _C, at + _VALUE, size, _ZERO, 0.0)
                _copy(m, _C, _A)
            _through_exponential(m, at, size, squarings[factor])
            scale = np.float32(0.5 ** squarings[factor])
            for entry in range(n_entries):
                slope = m[_SLOPES, places[1, entry], places[0, entry]]
                entry_slopes[entry, factor, sample] = scale * slope
