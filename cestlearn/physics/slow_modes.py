"""Water's Z from the two slow modes of the Bloch-McConnell equations.

A solute exchanges with water only and settles within milliseconds, so one 3 x 3 inverse
eliminates it, and water's transverse magnetisation follows in the same way. What is left is the
magnetisation a along water's effective field, at an angle θ to B0, and the semisolid's s:

    capacity da/dt = -(R + f k) cos²θ a + f k cosθ s + b cosθ
             ds/dt = k cosθ a - (k + R1 + Rrf) s + R1

The steady state is exact at any exchange rate and B1, and the approach to it is a 2 x 2 matrix
exponential. Ringing about the effective field counts as dephased, as it is in a voxel. For a pulse
train this is only a draft, since solutes do not settle within a pulse: see `propagation`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cestlearn.physics.saturation import Saturation

_AMPLITUDES_PER_PULSE = 3
_GONE = 30.0
"""Decays stop at exp(-30), since subnormal numbers are slow."""


class Spin(NamedTuple):
    """A pool with three components. Rates are in 1/s, and all tensors broadcast together."""

    fraction: Tensor
    exchange_rate: Tensor
    r1: Tensor
    r2: Tensor
    detuning: Tensor
    """The pool's frequency minus that of the RF, in rad/s."""


class Semisolid(NamedTuple):
    """A pool with only a longitudinal component, which saturates at `absorption` × ω1²."""

    fraction: Tensor
    exchange_rate: Tensor
    r1: Tensor
    absorption: Tensor


class Spins(NamedTuple):
    """Water, whose fraction is 1 and whose exchange rate is 0, and what exchanges with it."""

    water: Spin
    solutes: Sequence[Spin]
    semisolid: Semisolid | None


class _Affine(NamedTuple):
    """The map (a, s) -> (aa a + as_ s + a1, sa a + ss s + s1), or the rates of change of (a, s)."""

    aa: Tensor
    as_: Tensor
    a1: Tensor
    sa: Tensor
    ss: Tensor
    s1: Tensor

    def __call__(self, a: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        return self.aa * a + self.as_ * s + self.a1, self.sa * a + self.ss * s + self.s1

    def after(self, first: "_Affine") -> "_Affine":
        a1, s1 = self(first.a1, first.s1)
        return _Affine(
            self.aa * first.aa + self.as_ * first.sa,
            self.aa * first.as_ + self.as_ * first.ss,
            a1,
            self.sa * first.aa + self.ss * first.sa,
            self.sa * first.as_ + self.ss * first.ss,
            s1,
        )

    def over(self, time_s: float) -> "_Affine":
        """Return the map that these rates make in `time_s`."""
        coupling = self.as_ * self.sa
        determinant = self.aa * self.ss - coupling
        spread = ((self.aa - self.ss).square() + 4 * coupling + 1e-6).sqrt()
        slow = 2 * determinant / (spread - self.aa - self.ss)
        left = (-time_s * slow).clamp_min(-_GONE).exp()
        mixed = -left * (-time_s * spread).clamp_min(-_GONE).expm1() / spread
        aa, as_ = left + mixed * (self.aa + slow), mixed * self.as_
        sa, ss = mixed * self.sa, left + mixed * (self.ss + slow)
        a = (self.as_ * self.s1 - self.ss * self.a1) / determinant
        s = (self.sa * self.a1 - self.aa * self.s1) / determinant
        return _Affine(aa, as_, a - aa * a - as_ * s, sa, ss, s - sa * a - ss * s)


def slow_z(spins: Spins, nutation: Tensor, initial: Tensor, saturation: Saturation) -> Tensor:
    """Return water's Mz / M0 at the readout.

    `nutation` is the peak ω1 in rad/s, and `initial` every pool's Mz / M0 before the saturation.
    """
    ranked = np.sort(np.square(saturation.envelope))
    groups = np.array_split(ranked, min(len(ranked), _AMPLITUDES_PER_PULSE))
    parts = [_eliminated(spins, nutation * float(group.mean()) ** 0.5) for group in groups]
    rates, cosine, share, kept = parts[0]
    if len(parts) > 1:
        weights = [len(group) / len(ranked) for group in groups]
        columns = zip(*(part[0] for part in parts), strict=True)
        rates = _Affine(*(_weighted(weights, column) for column in columns))
    pulse = rates.over(saturation.pulse_s)
    if not (saturation.spin_lock or saturation.is_shaped):  # A hard edge projects on the field.
        aa, as_, a1, sa, ss, s1 = pulse
        pulse = _Affine(aa * cosine.square(), as_ * cosine, a1 * cosine, sa * cosine, ss, s1)

    a, s = pulse(initial * share, initial)
    if saturation.n_pulses > 1:
        period, count = pulse.after(_free(spins).over(saturation.gap_s)), saturation.n_pulses - 1
        while count:
            if count % 2:
                a, s = period(a, s)
            count //= 2
            period = period.after(period) if count else period
    if not saturation.delay_s:
        return a
    for solute, own in zip(spins.solutes, kept, strict=True):  # They pass their saturation on.
        a = a * (
            1 + solute.fraction * (1 - own) * (-solute.exchange_rate * saturation.delay_s).expm1()
        )
    return _free(spins).over(saturation.delay_s)(a, s)[0]


def _weighted(weights: Sequence[float], values: Sequence[Tensor]) -> Tensor:
    terms = [weight * value for weight, value in zip(weights, values, strict=True)]
    return sum(terms[1:], terms[0])


def _eliminated(spins: Spins, w: Tensor) -> tuple[_Affine, Tensor, Tensor, list[Tensor]]:
    """Return the rates of (a, s) at the nutation `w`, and cosθ.

    They are followed by the slow mode's share of the initial state, and each solute's Mz over
    water's.
    """
    # Each spin obeys dM/dt = -K M + R1 z, with K = [[xx, xy, xz], [-xy, yy, yz], [xz, -yz, zz]].
    water, power = spins.water, w.square()
    xx = yy = water.r2
    xy, xz, yz, zz = -water.detuning, torch.zeros_like(w), -w, water.r1
    source_x, source_y, source_z = xz, xz, water.r1
    followers = []
    for fraction, k, r1, r2, d in spins.solutes:
        across, along, outflow = r2 + k, r1 + k, fraction * k
        both, line = across * along, across.square() + d.square()
        gain = k / (along * line + across * power)  # k over the determinant of the solute's K.
        back = outflow * gain
        to_xz, to_yz, to_zz = back * d * w, back * across * w, back * line
        lost = outflow - back * both
        xx, yy, zz = xx + lost - back * power, yy + lost, zz + (outflow - to_zz)
        xy, xz, yz = xy - back * d * along, xz - to_xz, yz - to_yz
        ratio = r1 / k
        source_x, source_y = source_x + ratio * to_xz, source_y + ratio * to_yz
        source_z = source_z + ratio * to_zz
        followers.append((fraction, gain * line))
    scale = 1 / (xx * yy + xy.square())
    x, y = (xy * yz - yy * xz) * scale, -(xx * yz + xy * xz) * scale  # Mx and My for Mz = 1.
    cosine = (1 + x.square() + y.square()).rsqrt()
    # What a solute keeps of water's magnetisation adds to the slow mode, and slows it.
    held = capacity = torch.ones_like(w)
    for fraction, kept in followers:
        held, capacity = held + fraction * kept, capacity + fraction * kept.square()
    rate, source = zz + xz * x - yz * y, source_z + x * source_x - y * source_y
    rates = _rates(spins, rate, source, cosine, capacity, power)
    return rates, cosine, held / capacity, [kept for _, kept in followers]


def _free(spins: Spins) -> _Affine:
    """Return the rates without RF."""
    rate = spins.water.r1
    capacity = one = rate.new_ones(())
    for solute in spins.solutes:
        rate, capacity = rate + solute.fraction * solute.r1, capacity + solute.fraction
    return _rates(spins, rate, rate, one, capacity, 0 * one)


def _rates(
    spins: Spins, rate: Tensor, source: Tensor, cosine: Tensor, capacity: Tensor, power: Tensor
) -> _Affine:
    zero, scale = rate.new_zeros(()), cosine / capacity
    if spins.semisolid is None:
        return _Affine(-rate * cosine * scale, zero, source * scale, zero, zero - 1000, zero)
    fraction, k, r1, absorption = spins.semisolid
    outflow = fraction * k
    return _Affine(
        -(rate + outflow) * cosine * scale,
        outflow * scale,
        source * scale,
        k * cosine,
        -(k + r1 + absorption * power),
        r1,
    )
