"""The signal model: named parameters and a formula, from which every fit and map follows.

It imports no torch, so that presets can be listed without it.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

from cestlearn.core.errors import InputError, suggest, users_code
from cestlearn.physics.parameters import Parameter, Ranges, Stage, check_parameter, check_ranges
from cestlearn.settings.fit_methods import KNOWN_VALUES, OWN_MODEL

if TYPE_CHECKING:
    from torch import Tensor

WATER = "water"
_PROBE_PPM = (-20.0, -3.5, -1.1, 0.3, 1.0, 2.0, 2.7, 3.5, 5.0, 20.0)
_PEAK_GRID_PPM = [step / 20 for step in range(-200, 201)]


class SignalModel:
    """A formula for Z-spectra. Subclass it, set `parameters`, and write `formula`.

    A parameter array is (..., n_parameters). It holds `parameters` in their order, and then the
    values of `needs`, so that it is all that a voxel's spectrum depends on.

    Example:
        class OneLine(SignalModel):
            parameters = {
                "water_amplitude": Parameter(0.9, 0, 1),
                "water_width": Parameter(1.5, 0.1, 10, "ppm"),
            }

            def formula(self, offsets_ppm, p):
                return 1 - p["water_amplitude"] * torch.exp(-offsets_ppm**2 / p["water_width"]**2)
    """

    kind: ClassVar[str] = OWN_MODEL
    """The model's entry in `MODEL_KINDS`."""
    needs: tuple[str, ...] = ()
    """What the formula takes from the scan: any of b1_ut, t1_s, saturation_s and frequency_mhz."""
    exclude_ppm: Ranges = ()
    """The offsets that the fit leaves out."""
    stages: tuple[Stage, ...] = ()
    """The steps of the fit. Without any, all parameters are fitted at once."""
    has_formula: ClassVar[bool] = True
    """False for a model that only describes its maps, such as a user's that was read back."""

    @cached_property
    def parameters(self) -> Mapping[str, Parameter]:
        """Every parameter under the name of its map, in vector order."""
        return {}

    @cached_property
    def strengths(self) -> Mapping[str, str]:
        """For each pool, the parameter that is 0 without it. By default, `<pool>_amplitude`."""
        names = (name for name in self.parameters if name.endswith("_amplitude"))
        return {name.removesuffix("_amplitude"): name for name in names}

    def formula(self, offsets_ppm: Tensor, p: Mapping[str, Tensor]) -> Tensor:
        """Return Z at `offsets_ppm`. `p` has the parameters and `needs`, which broadcast to it."""
        raise InputError(f"{self.title} has no formula. Define formula(self, offsets_ppm, p).")

    def jacobian(self, offsets_ppm: Tensor, p: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Return dZ/dp by name. Autodiff supplies every derivative that is left out."""
        return {}

    @property
    def title(self) -> str:
        """What reports call the model."""
        return type(self).__name__

    @property
    def can_refit(self) -> bool:
        """Whether one corrected spectrum, such as a region's mean, can be fitted."""
        return self.has_formula

    @property
    def spoilt_ppm(self) -> Ranges:
        """The offsets that the reference of a Lorentzian difference must leave out too."""
        return ()

    @property
    def is_lorentzian(self) -> bool:
        """Whether this is a sum of Lorentzians, for which the back ends have their own code."""
        return False

    @property
    def columns(self) -> tuple[str, ...]:
        """The names along the last axis of a parameter array."""
        return tuple(dict.fromkeys((*self.parameters, *self.needs)))

    @property
    def limits(self) -> list[tuple[float, ...]]:
        """The start, lower and upper vectors."""
        return list(zip(*(one.limits for one in self.parameters.values()), strict=True))

    @property
    def free_names(self) -> tuple[str, ...]:
        """The names of the parameters that the fit may change, in vector order."""
        return tuple(name for name, parameter in self.parameters.items() if parameter.is_free)

    @property
    def pool_names(self) -> tuple[str, ...]:
        """The names of the pools, with water if it is one."""
        return tuple(self.strengths)

    @property
    def derived_names(self) -> tuple[str, ...]:
        """The amplitudes that are no parameters, and follow from the formula."""
        amplitudes = (f"{pool}_amplitude" for pool in self.strengths)
        return tuple(name for name in amplitudes if name not in self.parameters)

    @property
    def map_names(self) -> tuple[str, ...]:
        """The names of a fit's maps: the columns, then the derived amplitudes."""
        return (*self.columns, *self.derived_names)

    @property
    def target_names(self) -> tuple[str, ...]:
        """The maps that the data decide. They have standard errors, and can be learned."""
        return (*self.free_names, *self.derived_names)

    @property
    def windows(self) -> dict[str, tuple[float, float]]:
        """Each pool's centre, if it has one, and how near a sample must lie to see it, in ppm."""
        found, unknown = {}, Parameter.fixed(0)
        for pool in self.strengths:
            if center := self.parameters.get(f"{pool}_center"):
                width = self.parameters.get(f"{pool}_width", unknown).start
                # Water is deep enough to be seen from its flanks.
                found[pool] = center.start, max(1.0 if pool == WATER else 0.5, width / 4)
        return found

    def fits_offset(self, offset_ppm: float) -> bool:
        """Return whether an offset lies outside the ranges of `exclude_ppm`."""
        return not any(low <= offset_ppm <= high for low, high in self.exclude_ppm)

    def unit(self, name: str) -> str:
        """Return the unit of one of the model's maps, or "" if it has none."""
        if name in self.needs:
            return KNOWN_VALUES[name].unit
        if (parameter := self.parameters.get(name)) and parameter.unit:
            return parameter.unit
        if name.endswith(("_width", "_center")):
            return "ppm"
        return "fraction of M0" if name == "baseline" or name.endswith("_amplitude") else ""

    def spectrum(self, parameters: Tensor, offsets_ppm: Tensor) -> Tensor:
        """Return Z (..., n_offsets). The offsets are (n_offsets,), or each voxel has its own."""
        values = dict(zip(self.columns, parameters[..., None].unbind(-2), strict=True))
        return self.evaluate(offsets_ppm, values)

    def evaluate(self, offsets_ppm: Tensor, p: Mapping[str, Tensor]) -> Tensor:
        """Call `formula`, and report a fault in it by its line."""
        with users_code(f"the formula of {self.title}"):
            z = self.formula(offsets_ppm, p)
            return z.expand(*next(iter(p.values())).shape[:-1], offsets_ppm.shape[-1])

    def without(self, parameters: Tensor, *pools: str) -> Tensor:
        """Return a copy of a parameter array in which `pools` are absent."""
        absent = {self.strengths[pool] for pool in pools}
        return parameters * parameters.new_tensor([name not in absent for name in self.columns])

    def background(self, parameters: Tensor, offsets_ppm: Tensor) -> Tensor:
        """Return Z without any pool: (..., n_offsets)."""
        return self.spectrum(self.without(parameters, *self.strengths), offsets_ppm)

    def parts(self, parameters: Tensor, offsets_ppm: Tensor) -> Tensor:
        """Return Z without each pool, minus Z: (..., n_pools, n_offsets)."""
        z = self.spectrum(parameters, offsets_ppm)
        parts = z.new_empty(*z.shape[:-1], len(self.strengths), z.shape[-1])
        for index, pool in enumerate(self.strengths):
            parts[..., index, :] = self.spectrum(self.without(parameters, pool), offsets_ppm) - z
        return parts

    def peak_ppm(self, parameters: Tensor, pool: str) -> Tensor:
        """Return the pool's centre (...,), or else where within ±10 ppm its part is largest."""
        if f"{pool}_center" in self.parameters:
            return parameters[..., self.columns.index(f"{pool}_center")]
        grid = parameters.new_tensor(list(filter(self.fits_offset, _PEAK_GRID_PPM)))
        places = []
        for rows in parameters.detach().reshape(-1, parameters.shape[-1]).split(2048):
            part = self.spectrum(self.without(rows, pool), grid) - self.spectrum(rows, grid)
            places += part.abs().nan_to_num(0).argmax(dim=1).tolist()
        return grid[places].view(parameters.shape[:-1])

    def at_peak(self, parameters: Tensor, pool: str) -> tuple[Tensor, Tensor]:
        """Return Z at the pool's peak, with the pool and without it. Both are (...,)."""
        peak_ppm = self.peak_ppm(parameters, pool)[..., None]
        reference = self.spectrum(self.without(parameters, pool), peak_ppm)
        return self.spectrum(parameters, peak_ppm)[..., 0], reference[..., 0]

    def amplitude(self, parameters: Tensor, pool: str) -> Tensor:
        """Return the pool's effect on Z at its peak: (...,)."""
        labelled, reference = self.at_peak(parameters, pool)
        return reference - labelled

    def maps(self, parameters: Tensor) -> Tensor:
        """Return the parameters, followed by the derived amplitudes, as in `map_names`."""
        if not self.derived_names:
            return parameters
        maps = parameters.new_empty(*parameters.shape[:-1], len(self.map_names))
        maps[..., : len(self.columns)] = parameters
        for column, name in enumerate(self.derived_names, len(self.columns)):
            maps[..., column] = self.amplitude(parameters, name.removesuffix("_amplitude"))
        return maps

    def with_parameters(self, changes: Mapping[str, Parameter]) -> Self:
        """Return a copy with other starts and bounds for the parameters that `changes` names."""
        if unknown := [name for name in changes if name not in self.columns]:
            remedy = suggest(unknown[0], self.columns)
            raise InputError(f"{self.title} has no parameter '{unknown[0]}'. {remedy}")
        merged = {**self.parameters, **changes}
        return self.changed(parameters={n: merged[n] for n in self.columns if n in merged})

    def given(self, **known: float) -> Self:
        """Return a copy that has values for its `needs`, as fixed parameters."""
        fixed = {name: Parameter.fixed(float(known[name])) for name in self.needs if name in known}
        return self.with_parameters(fixed) if fixed else self

    def changed(self, **attributes: Any) -> Self:
        """Return a copy with other attributes, such as `exclude_ppm`."""
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def to_dict(self) -> dict[str, Any]:
        """Return what describes the model's maps as plain values, for JSON. It holds no code."""

        def plain(ranges: Ranges) -> list[list[float]]:
            return [[float(low), float(high)] for low, high in ranges]

        return {
            "model": self.kind,
            "title": self.title,
            "parameters": [[n, *one.limits, one.unit] for n, one in self.parameters.items()],
            "needs": list(self.needs),
            "strengths": [[pool, name] for pool, name in self.strengths.items()],
            "exclude_ppm": plain(self.exclude_ppm),
            "stages": [[list(one.parameters), plain(one.exclude_ppm)] for one in self.stages],
            "probe": self.probe(),
        }

    def probe(self) -> list[float]:
        """Return a few values of Z, by which a changed formula is told from the stored one."""
        import torch

        typical = {name: KNOWN_VALUES[name].typical for name in self.needs}
        middle = {
            n: (2 * one.start + one.lower + one.upper) / 4 for n, one in self.parameters.items()
        }
        values = torch.tensor([(middle | typical)[name] for name in self.columns]).double()
        z = self.spectrum(values, values.new_tensor(_PROBE_PPM))
        return [float(f"{value:.9g}") for value in z.nan_to_num(0, 0, 0).tolist()]

    def check(self) -> None:
        """Refuse parameters, names and ranges that no fit could use."""
        # Names become file names, and some file systems ignore case.
        if len({name.lower() for name in self.map_names}) < len(self.map_names):
            raise InputError("two parameters share a name. Rename one.")
        for name in self.pool_names:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,39}", name):
                raise InputError(
                    f"the pool name {name!r} cannot name a file. Start with a letter, and use up "
                    "to 40 letters, digits and underscores."
                )
        for name, parameter in self.parameters.items():
            check_parameter(name, parameter)
            if name.endswith("_width") and parameter.lower <= 0:
                raise InputError(f"{name} may reach {parameter.lower:g}. Keep it above 0.")
        if not self.free_names:
            raise InputError("every parameter is fixed. Give at least one a min and a max.")
        check_ranges("exclude_ppm", self.exclude_ppm)

    def check_offsets(self, offsets_ppm: list[float]) -> None:
        """Refuse fitted offsets that this model cannot work with. The usual checks come first."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SignalModel) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.columns)

    def __repr__(self) -> str:
        return f"<{self.title}: {', '.join(self.parameters)}>"
