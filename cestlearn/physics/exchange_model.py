"""The Bloch-McConnell equations as a signal model, with fractions and exchange rates."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.physics import line_shapes, propagation
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT
from cestlearn.physics.saturation import Saturation, StatedSaturation
from cestlearn.physics.signal_model import Parameter, Ranges, SignalModel
from cestlearn.physics.slow_modes import Semisolid, Spin, Spins, slow_z

SEMISOLID_SHAPES = ("lorentzian", "gaussian", "super_lorentzian")
AFTER_READOUT, RELATIVE_B1 = "z_after_readout", "relative_b1"
_POSITIVE = ("_fraction", "_exchange_rate", "_t1_s", "_t2_s")
_UNITS = {"_fraction": "fraction of water", "_exchange_rate": "1/s", "_s": "s"}
_SEMISOLID_PEAKS_PPM = (1.5, 2.2, 3.2, 4.6, 6.5, 9.5, 14.0, 20.0)
_LEAST_FRACTION = 1e-12
"""An absent pool keeps this much, since the root of 0 has no derivative."""


class BlochMcConnell(SignalModel):
    """Water, and pools that each exchange with it.

    Each pool has `<pool>_fraction`, `_exchange_rate` (towards water), `_t2_s` and `_center` (from
    water). Without `<pool>_t1_s` it has water's T1, which is then also the T1 that a scan measures.
    Water has `water_t2_s` and `water_center`. `z_floor` is the Z of fully saturated water, from
    recovery during the readout or from the noise of magnitude images.

    Args:
        parameters: The starts and bounds.
        shapes: For each pool None, or for the semisolid one of `SEMISOLID_SHAPES`.
        exclude_ppm: The offsets that the fit leaves out.
        stated: What the pool file says about the saturation.
    """

    kind: ClassVar[str] = "bloch_mcconnell"
    needs: tuple[str, ...] = ("t1_s", "b1_ut", "frequency_mhz")
    saturation: Saturation | None = None
    """The saturation that `formula` describes. `under` sets it."""
    peak_per_b1: float = 1.0
    """A pulse's peak B1 over the nominal `b1_ut`."""
    play: propagation.Play | None = None
    """What propagates pulse trains, if not torch."""

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        shapes: Mapping[str, str | None],
        exclude_ppm: Ranges = (),
        stated: StatedSaturation = StatedSaturation(),  # noqa: B008  # It is frozen.
    ):
        self.parameters = {**parameters, RELATIVE_B1: Parameter.fixed(1)}
        self.shapes, self.exclude_ppm, self.stated = dict(shapes), exclude_ppm, stated
        self.strengths = {pool: f"{pool}_fraction" for pool in shapes}

    @property
    def title(self) -> str:
        """What reports call the model."""
        return "Bloch-McConnell"

    @property
    def can_refit(self) -> bool:
        """False, since one B1 level does not tell a fraction from an exchange rate."""
        return False

    @property
    def positive_names(self) -> tuple[str, ...]:
        """The parameters that span decades, and are fitted by their logarithm."""
        return tuple(name for name in self.parameters if name.endswith(_POSITIVE))

    def pool_of(self, name: str) -> str | None:
        """Return the exchanging pool that a parameter belongs to, if any."""
        return next(
            (p for p in self.shapes if name.removeprefix(p) in (*_POSITIVE, "_center")), None
        )

    def check(self) -> None:
        """Refuse names and bounds that cannot be fitted."""
        super().check()
        for name in self.positive_names:
            if self.parameters[name].lower <= 0:
                raise InputError(
                    f"{name} is fitted by its logarithm, so it must stay above 0. Give it a small "
                    "positive min, or leave the pool out."
                )

    def unit(self, name: str) -> str:
        """Return the unit of one of the model's maps."""
        units = (unit for end, unit in _UNITS.items() if name.endswith(end))
        return "fraction of M0" if name.startswith("z_") else next(units, super().unit(name))

    def under(self, saturation: Saturation, peak_per_b1: float = 1.0) -> Self:
        """Return a copy for this saturation, whose peak B1 is `peak_per_b1` times `b1_ut`."""
        parameters = dict(self.parameters)
        if saturation.recovery_s is None:
            parameters[AFTER_READOUT] = Parameter.fixed(1)
        return self.changed(parameters=parameters, saturation=saturation, peak_per_b1=peak_per_b1)

    def formula(self, offsets_ppm: Tensor, p: Mapping[str, Tensor]) -> Tensor:
        """Return Z at the B1 level `b1_ut`, as a magnitude image over its M0 frame shows it."""
        if (saturation := self.saturation) is None:
            raise InputError(
                "a Bloch-McConnell model needs the saturation and several B1 levels. Fit it with "
                "`fit_scan` or `fit_bloch_mcconnell`."
            )
        peak_ut = p["b1_ut"] * self.peak_per_b1
        m0_ppm, m0_share, m0_recovery_s = offsets_ppm.new_tensor(saturation.m0_frame)
        recovery_s = offsets_ppm.new_tensor(saturation.recovery_s or 0)
        m0 = self.signal(p, m0_ppm, peak_ut * m0_share, m0_recovery_s, saturation)
        return self.signal(p, offsets_ppm, peak_ut, recovery_s, saturation) / m0

    def signal(
        self,
        p: Mapping[str, Tensor],
        offsets_ppm: Tensor,
        peak_ut: Tensor,
        recovery_s: Tensor,
        saturation: Saturation,
        shift_ppm: Tensor | float = 0.0,
        draft: bool = False,
    ) -> Tensor:
        """Return the magnitude of frames over that at equilibrium. All tensors broadcast together.

        `shift_ppm` is the B0 shift. A `draft` takes the slow modes alone for pulse trains too.
        """
        to_rad_s = 2 * math.pi * p["frequency_mhz"]
        spins = self._spins(p, (p["water_center"] + (shift_ppm - offsets_ppm)) * to_rad_s, to_rad_s)
        nutation = 2 * math.pi * GAMMA_HZ_PER_UT * peak_ut * p[RELATIVE_B1]
        initial = p[AFTER_READOUT]
        if saturation.recovery_s is not None:
            pools: list[Spin | Semisolid] = [spins.water, *spins.solutes]
            pools += [spins.semisolid] if spins.semisolid else []
            r1 = sum(one.fraction * one.r1 for one in pools) / sum(one.fraction for one in pools)
            initial = 1 - (1 - initial) * torch.exp(-recovery_s * r1)
        if draft or saturation.is_continuous:
            z = slow_z(spins, nutation, initial, saturation)
        else:
            play = self.play or propagation.play
            rf = offsets_ppm * to_rad_s
            z = propagation.propagated_z(spins, nutation, initial, rf, saturation, play)
        return p["z_floor"] + (1 - p["z_floor"]) * z.abs()

    def peak_ppm(self, parameters: Tensor, pool: str) -> Tensor:
        """Return the pool's centre (...,), or a semisolid's deepest point, as water hides that."""
        parameters = parameters.detach()
        water = parameters[..., self.columns.index("water_center")]
        if self.shapes[pool] is None:
            return water + super().peak_ppm(parameters, pool)
        grid = parameters.new_tensor([-x for x in _SEMISOLID_PEAKS_PPM])
        offsets = water[..., None] + grid
        without = self.spectrum(self.without(parameters, pool), offsets)
        return water + grid[(without - self.spectrum(parameters, offsets)).argmax(dim=-1)]

    def at_peak(self, parameters: Tensor, pool: str) -> tuple[Tensor, Tensor]:
        """Return Z at the pool's peak, with the pool and without it, at the nominal B1."""
        is_b1 = parameters.new_tensor([name == RELATIVE_B1 for name in self.columns]).bool()
        return super().at_peak(parameters.masked_fill(is_b1, 1), pool)

    def probe(self) -> list[float]:
        """Return no values. They would recognise a user's formula, and this one is built in."""
        return []

    def to_dict(self) -> dict[str, Any]:
        """Return the model as plain values, for JSON."""
        saturation = self.saturation and asdict(self.saturation)
        return super().to_dict() | {
            "shapes": [[pool, shape] for pool, shape in self.shapes.items()],
            "saturation": saturation and saturation | {"envelope": list(saturation["envelope"])},
            "peak_per_b1": self.peak_per_b1,
            "has_formula": self.has_formula,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Rebuild a model from what `to_dict` has returned."""
        parameters = {name: Parameter(*limits) for name, *limits in fields["parameters"]}
        model = cls(parameters, dict(fields["shapes"]), tuple(map(tuple, fields["exclude_ppm"])))
        if stored := fields["saturation"]:
            saturation = Saturation(**stored | {"envelope": tuple(stored["envelope"])})
            model = model.under(saturation, fields["peak_per_b1"])
        return model.changed(has_formula=fields["has_formula"])

    def _spins(self, p: Mapping[str, Tensor], detuning: Tensor, to_rad_s: Tensor) -> Spins:
        one, water_r1 = detuning.new_ones(()), 1 / p["t1_s"]
        solutes, semisolid = [], None
        for pool, shape in self.shapes.items():
            fraction, rate = p[f"{pool}_fraction"] + _LEAST_FRACTION, p[f"{pool}_exchange_rate"]
            r1 = 1 / p[f"{pool}_t1_s"] if f"{pool}_t1_s" in p else water_r1
            t2_s, own = p[f"{pool}_t2_s"], detuning + p[f"{pool}_center"] * to_rad_s
            if shape is None:
                solutes.append(Spin(fraction, rate, r1, 1 / t2_s, own))
            else:
                line = _absorption(shape, own * t2_s, line_shapes.BRIDGE_PPM * to_rad_s * t2_s)
                semisolid = Semisolid(fraction, rate, r1, t2_s * line)
        return Spins(
            Spin(one, 0 * one, water_r1, 1 / p["water_t2_s"], detuning), solutes, semisolid
        )


def _absorption(shape: str, x: Tensor, x_bridge: Tensor) -> Tensor:
    """Return a semisolid's saturation rate over ω1² T2, at x = detuning × T2."""
    if shape == "lorentzian":
        return line_shapes.lorentzian(x)
    if shape == "gaussian":
        return math.sqrt(math.pi / 2) * line_shapes.gaussian(x / math.sqrt(2 * math.log(2)))
    return math.sqrt(2 * math.pi) * line_shapes.bridged_super_lorentzian(x, x_bridge)
