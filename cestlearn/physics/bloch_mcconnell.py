"""Z-spectra from the Bloch-McConnell equations under continuous-wave saturation.

Every pool exchanges with water only, so each can be eliminated from the linear system by one
3 x 3 inverse. That gives the steady state exactly. The approach to it is taken as one exponential,
the slowest mode, whose rate and size come from two more solves with the same elimination. The
other modes decay with the transverse and exchange rates, so this holds for saturation of about
half a second or longer. In fluids, whose T2 is seconds, it gives the dephased signal, without the
ringing that an ideal block pulse would leave near water.

A super-Lorentzian pool has no transverse magnetisation. It exchanges Mz alone, and the pulse
saturates it at the rate that its line shape gives.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.errors import InputError, suggest
from cestlearn.physics.line_shapes import BRIDGE_PPM, bridged_super_lorentzian

GAMMA_HZ_PER_UT = 42.577478518

_VALUES_IN_CPU_CACHE = 2**17
_SHAPES = ("lorentzian", "super_lorentzian")

Value = float | Tensor
_Vector = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True)
class ExchangingPool:
    """Protons that exchange with water. Rates are in 1/s; `exchange_rate` is towards water."""

    fraction: Value
    exchange_rate: Value
    r2: Value
    offset_ppm: Value
    r1: Value = 1.0
    shape: Literal["lorentzian", "super_lorentzian"] = "lorentzian"
    """A super-Lorentzian line suits MT. Its pole is bridged within 1 ppm of its centre."""

    def __post_init__(self) -> None:
        if self.shape not in _SHAPES:
            raise InputError(f"a pool has no shape '{self.shape}'. {suggest(self.shape, _SHAPES)}")


@dataclass(frozen=True)
class Tissue:
    """Water, with T1 and T2 in seconds, and its pools by name."""

    t1_s: Value
    t2_s: Value
    pools: dict[str, ExchangingPool]


def saturate(
    tissue: Tissue, offsets_ppm: Tensor, b1_ut: Value, duration_s: float, frequency_mhz: float
) -> Tensor:
    """Return water's Mz / M0 after saturation from equilibrium. All tensors broadcast together."""
    values = [offsets_ppm, b1_ut, tissue.t1_s, tissue.t2_s]
    values += [value for pool in tissue.pools.values() for value in vars(pool).values()]
    shape = np.broadcast_shapes(*(value.shape for value in values if isinstance(value, Tensor)))
    if not offsets_ppm.is_cpu or math.prod(shape) <= 2 * _VALUES_IN_CPU_CACHE:
        return _saturate(tissue, offsets_ppm, b1_ut, duration_s, frequency_mhz)
    size = 1 + _VALUES_IN_CPU_CACHE // math.prod(shape[1:])

    def of_rows(first: int) -> Tensor:
        def cut(value: Any) -> Any:
            varies = isinstance(value, Tensor) and value.ndim == len(shape) and len(value) > 1
            return value[first : first + size] if varies else value

        pools = {n: ExchangingPool(*map(cut, vars(p).values())) for n, p in tissue.pools.items()}
        own = Tissue(cut(tissue.t1_s), cut(tissue.t2_s), pools)
        return _saturate(own, cut(offsets_ppm), cut(b1_ut), duration_s, frequency_mhz)

    return torch.cat(list(map(of_rows, range(0, shape[0], size))))


def _saturate(
    tissue: Tissue, offsets_ppm: Tensor, b1_ut: Value, duration_s: float, frequency_mhz: float
) -> Tensor:
    to_rad_s = 2 * math.pi * frequency_mhz
    nutation = torch.as_tensor(2 * math.pi * GAMMA_HZ_PER_UT * b1_ut).to(offsets_ppm)
    pools = list(tissue.pools.values())

    # Each spin obeys dM/dt = -K M + recovery, with K = [[r2, -d, 0], [d, r2, -w], [0, w, r1]]
    # for a detuning d and a nutation rate w.
    zero = torch.zeros_like(offsets_ppm)
    water = _Block.of_spin(1 / tissue.t2_s, 1 / tissue.t1_s, -offsets_ppm * to_rad_s, nutation)
    inverses = []
    for pool in pools:
        rate = pool.exchange_rate
        detuning = (pool.offset_ppm - offsets_ppm) * to_rad_s
        loss = transverse_loss = pool.fraction * rate
        if pool.shape == "lorentzian":
            inverse = _Block.of_spin(pool.r2 + rate, pool.r1 + rate, detuning, nutation).inverse()
        else:
            bridge = (zero + BRIDGE_PPM * to_rad_s) / pool.r2
            line = bridged_super_lorentzian(detuning / pool.r2, bridge)
            saturation = nutation**2 * math.sqrt(2 * math.pi) / pool.r2 * line
            inverse = _Block(0.0, 0.0, 1 / (pool.r1 + rate + saturation), zero, 0.0, zero)
            transverse_loss = 0.0
        water = water.plus(inverse, -pool.fraction * rate**2, transverse_loss, loss)
        inverses.append(inverse)
    water_inverse = water.inverse()

    def solve(sources: list[_Vector]) -> Iterator[_Vector]:
        """Invert the coupled system. Water comes first, and each pool is scaled to M0 = 1."""
        alone = [inverse @ source for inverse, source in zip(inverses, sources[1:], strict=True)]
        total = sources[0]
        for pool, response in zip(pools, alone, strict=True):
            total = _add(total, response, pool.fraction * pool.exchange_rate)
        yield (in_water := water_inverse @ total)
        for pool, inverse, response in zip(pools, inverses, alone, strict=True):
            yield _add(response, inverse @ in_water, pool.exchange_rate)

    recovery = [(zero, zero, zero + r1) for r1 in (1 / tissue.t1_s, *(p.r1 for p in pools))]
    steady = list(solve(recovery))
    # Each solve divides every mode of the transient by its rate, which leaves the slowest.
    once = list(solve([(-x, -y, 1 - z) for x, y, z in steady]))
    first, second = once[0][2], next(solve(once))[2]
    slowest_rate = (first / second).nan_to_num(0).abs()
    return steady[0][2] + first * slowest_rate * torch.exp(-slowest_rate * duration_s)


def _add(a: _Vector, b: _Vector, scale: Value) -> _Vector:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@dataclass(frozen=True)
class _Block:
    """The matrix [[xx, xy, xz], [-xy, yy, yz], [xz, -yz, zz]]. Sums and inverses keep the form."""

    xx: Value
    yy: Value
    zz: Value
    xy: Tensor
    xz: Value
    yz: Tensor

    @classmethod
    def of_spin(cls, r2: Value, r1: Value, detuning: Tensor, nutation: Tensor) -> "_Block":
        return cls(xx=r2, yy=r2, zz=r1, xy=-detuning, xz=0.0, yz=-nutation)

    def plus(self, other: "_Block", scale: Value, r2: Value, r1: Value) -> "_Block":
        """Return self + scale * other + diag(r2, r2, r1)."""
        return _Block(
            self.xx + r2 + scale * other.xx,
            self.yy + r2 + scale * other.yy,
            self.zz + r1 + scale * other.zz,
            self.xy + scale * other.xy,
            self.xz + scale * other.xz,
            self.yz + scale * other.yz,
        )

    def inverse(self) -> "_Block":
        xx = self.yy * self.zz + self.yz * self.yz
        xy = -(self.xy * self.zz + self.xz * self.yz)
        xz = self.xy * self.yz - self.xz * self.yy
        scale = 1 / (self.xx * xx - self.xy * xy + self.xz * xz)
        return _Block(
            xx * scale,
            (self.xx * self.zz - self.xz * self.xz) * scale,
            (self.xx * self.yy + self.xy * self.xy) * scale,
            xy * scale,
            xz * scale,
            -(self.xx * self.yz + self.xz * self.xy) * scale,
        )

    def __matmul__(self, vector: _Vector) -> _Vector:
        x, y, z = vector
        return (
            self.xx * x + self.xy * y + self.xz * z,
            self.yy * y - self.xy * x + self.yz * z,
            self.xz * x - self.yz * y + self.zz * z,
        )
