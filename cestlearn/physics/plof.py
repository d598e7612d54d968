"""PLOF: polynomial and Lorentzian line-shape fitting of peaks on a smooth background.

With x in ppm, B0 in T, B1 in µT and L(A, w, x) = A / (1 + 4 x^2 / w^2),

    cos^2(theta) = (B0 x)^2 / (B1^2 + (B0 x)^2)
    R = L(C0, C1, x) + C2 + C3 x + sum over peaks of L(rate, width, x - center)
    Zss = cos^2(theta) / (R T1),    Z = Zss + (1 - Zss) exp(-R t)

where t is the saturation time. A readout that lets water recover never measures Z = 0, so the
spectrum is floor + (1 - floor) Z. The background is fitted first, without the peaks' windows, and
is then held while the peaks are fitted. The method is that of Chen et al., doi:10.1002/nbm.4168.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError
from cestlearn.physics.parameters import Parameter, Ranges, Stage, as_ranges, check_ranges
from cestlearn.physics.signal_model import SignalModel
from cestlearn.settings.fit_methods import PLOF

if TYPE_CHECKING:
    from torch import Tensor

PEAK_QUANTITIES = ("rate", "width", "center")
BACKGROUND = {
    "rate": Parameter(10, 0, 100),
    "width": Parameter(0.5, 0.02, 20),
    "constant": Parameter(1, 0.01, 100),
    "slope": Parameter(0, -10, 10),
    "floor": Parameter(0.02, 0, 0.6),
}
"""C0 to C3 and the floor. C0 is about the R2 of water."""
FIT_RANGE_PPM = (0.0, 10.0)
_UNITS = {"rate": "1/s", "constant": "1/s", "slope": "1/s per ppm", "floor": "fraction of M0"}
_MHZ_PER_T = 42.577
_SLACK_PPM = 0.015
"""Lists that were converted from Hz miss their round numbers by about this much."""
_FAR_PPM = 1e9
_WIDE_GAP_PPM = 2.0


class Plof(SignalModel):
    """A background and Lorentzian peaks in the rotating frame's relaxation rate.

    Args:
        peaks: For each pool, its rate in 1/s, and its width and centre in ppm.
        peak_windows_ppm: The ranges that the background's fit leaves out.
        fit_range_ppm: The offsets that are fitted at all.
        background: Starts and bounds in place of those of `BACKGROUND`.
        spoilt_ppm: Ranges that both stages leave out.
    """

    kind: ClassVar[str] = PLOF
    needs = ("b1_ut", "t1_s", "saturation_s", "frequency_mhz")

    def __init__(
        self,
        peaks: Mapping[str, Sequence[Parameter]],
        peak_windows_ppm: Ranges,
        fit_range_ppm: tuple[float, float] = FIT_RANGE_PPM,
        background: Mapping[str, Parameter] | None = None,
        spoilt_ppm: Ranges = (),
    ):
        self.peak_windows_ppm, self.fit_range_ppm = peak_windows_ppm, fit_range_ppm
        self._spoilt_ppm, (low, high) = spoilt_ppm, fit_range_ppm
        first = {f"background_{k}": v for k, v in (BACKGROUND | dict(background or {})).items()}
        second = {
            f"{pool}_{key}": parameter
            for pool, three in peaks.items()
            for key, parameter in zip(PEAK_QUANTITIES, three, strict=True)
        }
        self.parameters, self.strengths = first | second, {pool: f"{pool}_rate" for pool in peaks}
        beyond = ((-_FAR_PPM, low - _SLACK_PPM), (high + _SLACK_PPM, _FAR_PPM))
        self.exclude_ppm = (*beyond, *spoilt_ppm)
        windows = tuple((a - _SLACK_PPM, b + _SLACK_PPM) for a, b in peak_windows_ppm)
        self.stages = (Stage(tuple(first), windows), Stage(tuple(second)))
        self.check()

    @property
    def title(self) -> str:
        """What reports call the model."""
        return "PLOF"

    @property
    def spoilt_ppm(self) -> Ranges:
        """The ranges that the user leaves out, without those beyond the fit's range."""
        return self._spoilt_ppm

    def unit(self, name: str) -> str:
        """Return the unit of one of the model's maps."""
        return _UNITS.get(name.rpartition("_")[2]) or super().unit(name)

    def formula(self, offsets_ppm: Tensor, p: Mapping[str, Tensor]) -> Tensor:
        """Return Z by the equations of this module."""
        rate = _line(p["background_rate"], p["background_width"], offsets_ppm)
        rate = rate + p["background_constant"] + p["background_slope"] * offsets_ppm
        for pool in self.strengths:
            distance = offsets_ppm - p[f"{pool}_center"]
            rate = rate + _line(p[f"{pool}_rate"], p[f"{pool}_width"], distance)
        rate = rate.clamp_min(1e-3)  # The slope would take it below 0 far from the fit's range.
        along = (p["frequency_mhz"] / _MHZ_PER_T * offsets_ppm) ** 2
        steady = along / (along + p["b1_ut"] ** 2) / p["t1_s"] / rate
        z = steady + (1 - steady) * (-p["saturation_s"] * rate).clamp_min(-30).exp()
        return z + p["background_floor"] * (1 - z)

    def parts(self, parameters: Tensor, offsets_ppm: Tensor) -> Tensor:
        """Return each peak's ΔZ, alone on the background: (..., n_pools, n_offsets)."""
        background = self.background(parameters, offsets_ppm)
        parts = background[..., None, :].repeat_interleave(len(self.strengths), dim=-2)
        for index, pool in enumerate(self.strengths):
            parts[..., index, :] -= self.spectrum(self._alone(parameters, pool), offsets_ppm)
        return parts

    def amplitude(self, parameters: Tensor, pool: str) -> Tensor:
        """Return the height (...,) of the pool's ΔZ, whose top lies a little beside its centre."""
        center, width = (
            parameters[..., [self.columns.index(f"{pool}_{k}")]] for k in ("center", "width")
        )
        near = center + 0.1 * width * parameters.new_tensor([-1, 0, 1])
        change = self.background(parameters, near) - self.spectrum(
            self._alone(parameters, pool), near
        )
        left, middle, right = change.unbind(-1)
        slope, bend = (right - left) / 2, left + right - 2 * middle
        step = (-slope / bend).detach().nan_to_num(0).clamp(-2, 2)
        return middle + step * (slope + step * bend / 2)

    def check(self) -> None:
        """Refuse parameters and ranges that no fit could use, and a peak outside the windows."""
        if not self.strengths or "background" in map(str.lower, self.strengths):
            raise InputError("PLOF needs at least one pool, and none may be named background.")
        check_ranges("fit_range_ppm", (self.fit_range_ppm,))
        check_ranges("peak_windows_ppm", self.peak_windows_ppm)
        super().check()
        for pool, (center, _) in self.windows.items():
            if not any(low <= center <= high for low, high in self.peak_windows_ppm):
                raise InputError(
                    f"{pool} at {center:g} ppm lies outside peak_windows_ppm, so the background "
                    "would take its signal. Add a window around it."
                )

    def check_offsets(self, offsets_ppm: list[float]) -> None:
        """Refuse offsets that leave the background unknown on one side of a peak's window."""
        windows = self.stages[0].exclude_ppm
        free = [x for x in offsets_ppm if not any(low <= x <= high for low, high in windows)]
        for low, high in self.peak_windows_ppm:
            # The water line itself says nothing about the background beside it.
            below = [low - x for x in free if x < low and abs(x) > _SLACK_PPM]
            above = [x - high for x in free if x > high and abs(x) > _SLACK_PPM]
            window = f"the peaks' window from {low:g} to {high:g} ppm"
            if not (below and above):
                raise InputError(
                    f"no fitted offset lies {'above' if below else 'below'} {window}, so the "
                    "background is unknown. Set peak_windows_ppm and fit_range_ppm in a pool file."
                )
            if (gap := max(min(below), min(above))) > _WIDE_GAP_PPM:
                caution(
                    f"The nearest offset on one side of {window} lies {gap:.1f} ppm away. The "
                    "background is then a guess, which can hide a change in a peak. Narrow "
                    "peak_windows_ppm in a pool file."
                )

    def to_dict(self) -> dict[str, Any]:
        """Return the model as plain values, for JSON."""
        return {
            "model": self.kind,
            "pools": list(self.strengths),
            "parameters": {name: list(one.limits) for name, one in self.parameters.items()},
            "peak_windows_ppm": [list(window) for window in self.peak_windows_ppm],
            "fit_range_ppm": list(self.fit_range_ppm),
            "exclude_ppm": [list(pair) for pair in self.spoilt_ppm],
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Rebuild the model from `to_dict`."""
        known = {name: Parameter(*limits) for name, limits in fields["parameters"].items()}
        peaks = {
            pool: [known[f"{pool}_{key}"] for key in PEAK_QUANTITIES] for pool in fields["pools"]
        }
        windows, spoilt = as_ranges(fields["peak_windows_ppm"]), as_ranges(fields["exclude_ppm"])
        model = cls(peaks, windows, as_ranges([fields["fit_range_ppm"]])[0], spoilt_ppm=spoilt)
        return model.with_parameters(known)

    def _alone(self, parameters: Tensor, pool: str) -> Tensor:
        return self.without(parameters, *(other for other in self.strengths if other != pool))


def _line(rate: Tensor, width: Tensor, distance: Tensor) -> Tensor:
    return rate / (1 + (distance * (2 / width)) ** 2)


def _peak(width: tuple[float, float, float], center: tuple[float, float, float]) -> list[Parameter]:
    return [Parameter(0.05, 0, 5), Parameter(*width), Parameter(*center)]


# Many protocols have 5 ppm as the last offset before a wide gap, so the windows end short of it.
PRESETS = {
    # The widths and centres of Kexin-Wang/Guan_amine_amideCEST_stroke_mice.
    "plof_brain": Plof(
        {"amide": _peak((1, 0.4, 2), (3.5, 3, 4)), "guanidine": _peak((1, 0.4, 2), (2, 1.9, 2.1))},
        peak_windows_ppm=((1.0, 4.9),),
    ),
    # Our own.
    "plof_muscle": Plof(
        {
            "amide": _peak((1, 0.6, 2), (3.5, 3.3, 3.8)),
            "phosphocreatine": _peak((0.5, 0.3, 1.2), (2.6, 2.45, 2.8)),
            "creatine": _peak((0.8, 0.4, 2), (1.95, 1.8, 2.1)),
        },
        peak_windows_ppm=((1.2, 4.6),),
    ),
}
