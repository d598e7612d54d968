"""Virtual lesions: copies of measured voxels in which the pools have changed one by one.

In healthy tissue the pools rise and fall together, so a model learns to guess a weak pool from a
strong one, and its map then hides a lesion. In these copies the pools are independent.

No tissue model is needed. A spectrum's fit becomes a rate, R = baseline / Z - 1, in which pools
add. Each pool's part of R is scaled, and the change in Z is added to the measured spectrum, which
keeps its noise, its B0 shift and its misfit. The copy is then corrected and fitted for its targets.
A model that is no sum of lines scales each pool's own strength instead.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cestlearn.core.protocol import Input, Protocol
from cestlearn.core.scan import Spectra
from cestlearn.fitting.fit import Method
from cestlearn.fitting.fitter import Fitter, load_backend
from cestlearn.fitting.input_checks import included
from cestlearn.fitting.named_contrasts import named_contrasts
from cestlearn.physics.pools import WATER, PoolTable
from cestlearn.physics.signal_model import SignalModel
from cestlearn.preprocessing.b0 import apply_shift
from cestlearn.preprocessing.pipeline import merge_levels
from cestlearn.preprocessing.resampling import resample
from cestlearn.training.augmentation import shifted

_CHANGE_IN_Z = 0.14
_RELATIVE_CHANGE = (0.5, 2.0)
"""A pool changes by up to `_CHANGE_IN_Z`, within these multiples of its median amplitude.

A weak pool must change by much more than the noise, or least squares shrinks its lesions. A strong
one must change less, because Z is not linear in it.
"""
_WATER_FACTOR, _T1_FACTOR = 1.3, 1.5
"""Water's part of R, and all of R, change by up to these factors, as with T2 and T1 in oedema."""
_SMALLEST_Z = 1e-3
_ROUNDING = 1e-6
_WATER_WITHIN_PPM = 0.5
_VOXELS_PER_BATCH = 4096


class Change(NamedTuple):
    """What happens to each copy: the factors of its rate R, and a further B0 shift."""

    pools: Tensor
    """(n_copies, n_pools), for the pools of `LesionMaker.pools`."""
    water: Tensor
    """(n_copies, 1), for the rest of R, which is water's."""
    shift_ppm: Tensor | None = None
    """(n_copies,)."""


@dataclass(frozen=True, eq=False)
class LesionMaker:
    """Changes the pools in a subject's inputs, and corrects and fits them as its targets were.

    Inputs `x` are (n_voxels, n_inputs). Targets `y` hold the model's `target_names`, then the
    `contrasts`, then the B0 shift if it was corrected. The model has been given what it needs.
    """

    protocol: Protocol
    table: SignalModel
    b1_correction: bool = True
    b1_ut: float | None = None
    resample_ppm: float | None = None
    voxelwise: bool = True
    """Whether each voxel's targets come from its own spectrum alone, without PCA, sharing,
    or a T1 or B1 of its own."""
    backend: str = "auto"
    device: str = "cpu"
    contrasts: tuple[str, ...] = ()

    @property
    def n_fitted(self) -> int:
        """The number of targets before the B0 shift."""
        return len(self.table.target_names) + len(self.contrasts)

    @property
    def strengths(self) -> dict[str, str]:
        """The pools that lesions change, each with its parameter: the fitted ones, but water.

        In a formula that names no pools, each parameter that may fall to 0 stands for one.
        """
        model, free = self.table, self.table.free_names
        if not model.strengths:
            return {name: name for name in free if model.parameters[name].lower == 0}
        # A table may call water by another name, but it is always the deepest line at 0 ppm.
        central = [pool for pool, (at, _) in model.windows.items() if abs(at) < _WATER_WITHIN_PPM]
        water = max(central, key=lambda p: model.parameters[model.strengths[p]].start, default=None)
        return {p: n for p, n in model.strengths.items() if p not in (WATER, water) and n in free}

    @property
    def pools(self) -> list[str]:
        """The names of those pools."""
        return list(self.strengths)

    @property
    def amplitude_columns(self) -> list[int]:
        """The columns of those pools' amplitudes in `y`."""
        names = (f"{pool}_amplitude" if self.table.strengths else pool for pool in self.pools)
        return [self.table.target_names.index(name) for name in names]

    def random_change(self, y: Tensor, n_copies: int, generator: torch.Generator) -> Change:
        """Draw independent, uniform changes that suit voxels like those of `y`."""
        typical = y[:, self.amplitude_columns].abs().median(dim=0).values
        reach = (_CHANGE_IN_Z / typical).clamp(*_RELATIVE_CHANGE)
        draws = torch.rand(n_copies, len(reach) + 3, generator=generator)
        factors = torch.lerp((1 - reach).clamp_min(0), 1 + reach, draws[:, 3:])
        water, t1, shift = (2 * draws[:, :3] - 1).split(1, dim=1)
        # Doubling the variance of B0 keeps a narrow pool in view where the field is off.
        shift_ppm = shift[:, 0] * 3**0.5 * self._shift_ppm(y).std(correction=0)
        return Change(factors * _T1_FACTOR**t1, _WATER_FACTOR**water * _T1_FACTOR**t1, shift_ppm)

    def copies(self, x: Tensor, y: Tensor, source: Tensor, change: Change) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets of the voxels `source` after `change`.

        A voxel may be named several times. Targets are NaN where a fit failed.
        """
        voxels, source = source.unique(return_inverse=True)
        x, y = x[voxels], y[voxels]
        shift_ppm, changed = self._shift_ppm(y), x[source]
        for columns, level in self._levels(x, shift_ppm):
            model = self.table.given(b1_ut=level.b1_ut) if level.b1_ut else self.table
            parameters = self._fit(level, model)
            for rows in torch.arange(len(source)).split(_VOXELS_PER_BATCH):
                offsets_ppm = level.offsets_ppm.to(x) - shift_ppm[source[rows], None]
                own = (
                    parameters[source[rows]],
                    offsets_ppm,
                    change.pools[rows],
                    change.water[rows],
                )
                changed[rows[:, None], columns] += (
                    self._change_in_lines(self.table, *own)
                    if isinstance(self.table, PoolTable)
                    else self._change_in_formula(changed[rows[:, None], columns], *own)
                )
        targets, usable = y[source], changed.isfinite().all(dim=1)
        if change.shift_ppm is not None:
            changed = shifted(changed, self.protocol, change.shift_ppm)
            targets[:, self.n_fitted :] += change.shift_ppm[:, None]
        self._normalise_again(changed, x)
        fitted = self._targets(changed[usable], targets[usable])
        if not self.voxelwise:  # A copy has no neighbours, so only the change is fitted alone.
            fitted += (y - self._targets(x, y))[source[usable]]
        targets[usable], targets[~usable] = fitted, torch.nan
        return changed, targets

    def corrected(self, x: Tensor, y: Tensor) -> Spectra:
        """Correct the inputs for the B0 shift in `y`, and merge their levels at the target B1."""
        spectra, *others = levels = [level for _, level in self._levels(x, self._shift_ppm(y))]
        if others:
            known = self.b1_correction and Input("b1_map") in self.protocol.inputs
            b1_map = x[:, self.protocol.inputs.index(Input("b1_map"))] if known else None
            spectra = merge_levels(levels, b1_map, self.b1_ut)
        return resample(spectra, self.resample_ppm) if self.resample_ppm else spectra

    def _normalise_again(self, changed: Tensor, x: Tensor) -> None:
        """Divide by the frames that are 1 throughout `x`, as the baseline's are in any scan.

        Otherwise a model would read MT from frames that no real lesion changes.
        """
        is_one = ((x - 1).abs() < _ROUNDING).all(dim=0)
        for offsets in self.protocol.levels.values():
            if anchors := [column for column in offsets if is_one[column]]:
                changed[:, list(offsets)] /= changed[:, anchors].mean(dim=1, keepdim=True)
                changed[:, anchors] = 1

    def _shift_ppm(self, y: Tensor) -> Tensor:
        return y[:, self.n_fitted :].sum(dim=1)  # Zero without B0 correction.

    def _levels(self, x: Tensor, shift_ppm: Tensor) -> list[tuple[Tensor, Spectra]]:
        """Return each B1 level's columns of `x`, and its B0-corrected spectra."""
        levels, status = [], torch.zeros(len(x), dtype=torch.uint8)
        for b1_ut, offsets in self.protocol.levels.items():
            columns = torch.tensor(list(offsets))
            offsets_ppm = torch.tensor(list(offsets.values()), dtype=torch.float64)
            z = apply_shift(x[:, columns], offsets_ppm, shift_ppm)
            levels.append((columns, Spectra(z, offsets_ppm, status, b1_ut)))
        return levels

    def _fit(self, spectra: Spectra, model: SignalModel) -> Tensor:
        z = spectra.z.to(self.device)
        offsets_ppm = spectra.offsets_ppm.to(z)
        backend, used = load_backend(self.backend, z.device), included(offsets_ppm, model)
        solution = Fitter(backend, model, offsets_ppm, used).free(z)
        return solution.parameters.masked_fill(~solution.converged[:, None], torch.nan).cpu()

    def _targets(self, x: Tensor, y: Tensor) -> Tensor:
        model, spectra = self.table, self.corrected(x, y)
        parameters, method = self._fit(spectra, model), Method(backend=self.backend)
        fitted = model.maps(parameters)[:, [model.map_names.index(n) for n in model.target_names]]
        offsets_ppm = spectra.offsets_ppm.to(x)
        more = named_contrasts(self.contrasts, spectra.z, offsets_ppm, parameters, model, method)
        return torch.cat([fitted, more, y[:, self.n_fitted :]], dim=1)

    def _change_in_formula(
        self,
        measured: Tensor,
        parameters: Tensor,
        offsets_ppm: Tensor,
        pools: Tensor,
        water: Tensor,
    ) -> Tensor:
        """Scale the pools' strengths, and then all of R by water's factor. Return the change in Z.

        A formula says nothing about the offsets that its fit leaves out, so there only the
        `measured` spectrum's R is scaled.
        """
        model, scaled = self.table, parameters.clone()
        scaled[:, [model.columns.index(name) for name in self.strengths.values()]] *= pools / water
        fitted = included(offsets_ppm, model)
        before, after = (
            torch.where(fitted, model.spectrum(one, offsets_ppm), measured)
            for one in (parameters, scaled)
        )
        rate = 1 / after.clamp_min(_SMALLEST_Z) - 1
        return 1 / (1 + water * rate.clamp_min(0) + rate.clamp_max(0)) - before

    def _change_in_lines(
        self,
        table: PoolTable,
        parameters: Tensor,
        offsets_ppm: Tensor,
        pools: Tensor,
        water: Tensor,
    ) -> Tensor:
        """Split R into water's part and each pool's, scale them, and return what that does to Z.

        The lines join one by one, from broad to narrow, and a pool's part is what its line adds to
        R. A peak is thus read against the background that it stands on, as in AREX.
        """
        baseline = parameters[:, :1, None]
        lines = table.parts(parameters, offsets_ppm)
        changes = torch.tensor([pool.name in self.pools for pool in table.pools])
        widths = torch.tensor([pool.width.start for pool in table.pools])
        order = widths[changes].argsort(descending=True, stable=True)
        joining = [lines[:, ~changes].sum(dim=1, keepdim=True), lines[:, changes][:, order]]
        z = (baseline - torch.cat(joining, dim=1).cumsum(dim=1)).clamp_min(_SMALLEST_Z)
        parts = (baseline / z).diff(dim=1, prepend=torch.ones_like(z[:, :1]))
        rate = torch.cat([water, pools[:, order]], dim=1)[:, None] @ parts
        return (baseline / (1 + rate).clamp_min(_SMALLEST_Z))[:, 0] - z[:, -1]
