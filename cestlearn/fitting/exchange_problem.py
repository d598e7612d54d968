"""The least-squares problem of a Bloch-McConnell fit: all B1 levels of a voxel in one row.

Every frame of a level is divided by the same noisy M0. The residual is whitened for that, which is
the same as giving each level a free scale, with M0 as one more sample.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import torch
from torch import Tensor

from cestlearn.core.devices import batch_size
from cestlearn.fitting.input_checks import included
from cestlearn.physics.exchange_model import RELATIVE_B1, BlochMcConnell
from cestlearn.physics.saturation import Saturation
from cestlearn.physics.signal_model import Parameter

_GAIN = Parameter(1, 0.02, 2)
_SAMPLES_AT_ONCE = 65536
_TRAIN_SAMPLES_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Level:
    """The Z-spectra (n_voxels, n_offsets) at one B1 level, before any B0 correction."""

    z: Tensor
    offsets_ppm: Tensor
    b1_ut: float
    """The nominal B1."""
    peak_ut: float
    saturation: Saturation
    shift_ppm: Tensor
    """Each voxel's B0 shift, as far as it is known before the fit."""

    def bind(self, model: BlochMcConnell, frequency_mhz: float) -> BlochMcConnell:
        """Return the model whose formula and amplitudes are those of this level."""
        # The T1 only holds its column, since each voxel brings its own.
        known = model.given(t1_s=1, b1_ut=self.b1_ut, frequency_mhz=frequency_mhz)
        return known.under(self.saturation, self.peak_ut / self.b1_ut)


class Problem:
    """A model and the finite data of some voxels.

    A point holds the free parameters, with the positive ones as logarithms. `rows` says to which
    voxel each point belongs. `t1_s` and `relative_b1` are (n_voxels,). The model's
    excluded ranges move with each voxel's B0 shift, and `used` marks the samples outside them.
    Each of `free_levels` adds a factor on that level's B1 to the end of a point.
    """

    def __init__(
        self,
        model: BlochMcConnell,
        levels: Sequence[Level],
        t1_s: Tensor,
        relative_b1: Tensor,
        free_levels: Sequence[int] = (),
    ):
        self._gains = {f"b1_gain_{number}": number for number in free_levels}
        self.model, self.levels, self.names = model, levels, (*model.free_names, *self._gains)
        self.z = z = torch.cat([level.z for level in levels], dim=1).abs()
        self.known = {"t1_s": t1_s.to(z), RELATIVE_B1: relative_b1.to(z)}
        self.is_log = z.new_tensor([name in model.positive_names for name in self.names]).bool()
        limits = z.new_tensor([model.parameters.get(name, _GAIN).limits for name in self.names]).T
        self.start, self.lower, self.upper = torch.where(self.is_log, limits.log(), limits)
        self.is_pulsed = not all(level.saturation.is_continuous for level in levels)

        sizes = torch.tensor([len(level.offsets_ppm) for level in levels])
        self._level_of = torch.repeat_interleave(sizes).to(z.device)
        self._members = torch.nn.functional.one_hot(self._level_of).to(z)
        self._shifts = torch.column_stack([level.shift_ppm for level in levels]).to(z)
        offsets = torch.cat([level.offsets_ppm for level in levels]).to(z)
        self.used = included(offsets - self._shifts[:, self._level_of], model)
        self._fixed = {name: z.new_tensor(one.start) for name, one in model.parameters.items()}
        self._groups = []
        for saturation, group in groupby(enumerate(levels), lambda pair: pair[1].saturation):
            numbers, members = zip(*group, strict=True)
            self._groups.append(_Group(saturation, numbers, members))

    def with_gains(self, gains: Tensor | None) -> "Problem":
        """Return the problem with each level's B1 times its gain, or for None with free gains.

        The highest level's is never free, since T2 and the rates would follow a common gain.
        """
        known = self.known["t1_s"], self.known[RELATIVE_B1]
        if gains is None:
            order = sorted(range(len(self.levels)), key=lambda n: self.levels[n].peak_ut)
            return Problem(self.model, self.levels, *known, order[:-1])
        pairs = zip(self.levels, gains.tolist(), strict=True)
        levels = [replace(level, peak_ut=gain * level.peak_ut) for level, gain in pairs]
        return Problem(self.model, levels, *known)

    def strict(self) -> "Problem":
        """Return the problem with every saturation made `Saturation.strict`."""
        levels = [
            replace(one, saturation=replace(one.saturation, strict=True)) for one in self.levels
        ]
        return Problem(self.model, levels, self.known["t1_s"], self.known[RELATIVE_B1])

    def gains(self, points: Tensor) -> Tensor:
        """Return the factor on each level's B1, (n, n_levels)."""
        gains = points.new_ones(len(points), len(self.levels))
        gains[:, list(self._gains.values())] = points[:, len(self.model.free_names) :]
        return gains

    def values(self, points: Tensor) -> Tensor:
        """Return the free parameters in their own units."""
        return torch.where(self.is_log, points.where(self.is_log, 0).exp(), points)

    def parameters(self, points: Tensor, rows: Tensor) -> Tensor:
        """Return the model's parameter array (n, n_columns)."""
        columns = {name: value.expand(len(rows)) for name, value in self._fixed.items()}
        columns |= {name: values[rows] for name, values in self.known.items()}
        columns |= dict(zip(self.names, self.values(points).unbind(1), strict=True))
        return torch.stack([columns[name] for name in self.model.columns], dim=1)

    def fitted(self, points: Tensor, rows: Tensor) -> Tensor:
        """Return the model's spectra (n, n_samples), with each level's scale for M0's noise."""
        spectra = torch.cat(
            [self._spectra(points[part], rows[part], False, False)[0] for part in self.parts(rows)]
        )
        model = spectra * self.used[rows]
        overlap = (model * (self.z[rows] - model)) @ self._members
        scale = 1 + overlap / (model.square() @ self._members + 1)
        return spectra * scale[:, self._level_of]

    def linearised(
        self, points: Tensor, rows: Tensor, draft: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the whitened residual (n, n_samples) and its Jacobian (n, n_free, n_samples)."""
        both = points.new_empty(len(points), 1 + len(self.names), self.z.shape[1])
        for part in self.parts(rows, draft):
            spectra, jacobian = self._spectra(points[part], rows[part], draft, True)
            used = self.used[rows[part]]
            z = self.z[rows[part]] * used
            plain = torch.cat([(spectra - z)[:, None], jacobian], dim=1).mul_(used[:, None])
            squares = (z.square() @ self._members).clamp_min(1e-6)
            weight = ((1 - (1 + squares).rsqrt()) / squares)[:, None]
            along = z[:, :, None] * self._members
            torch.baddbmm(plain, plain @ along * weight, along.mT, alpha=-1, out=both[part])
        return both[:, 0], both[:, 1:]

    def parts(self, rows: Tensor, draft: bool = False) -> Iterator[slice]:
        """Split `rows` into batches whose derivatives fit in memory."""
        heavy = self.is_pulsed and not draft
        samples = _TRAIN_SAMPLES_AT_ONCE if heavy else _SAMPLES_AT_ONCE
        samples = batch_size(self.z.device, samples, 1_000_000 if heavy else 8000)
        size = max(samples // self.z.shape[1], 1)
        return (slice(first, first + size) for first in range(0, len(rows), size))

    def _spectra(
        self, points: Tensor, rows: Tensor, draft: bool, derive: bool
    ) -> tuple[Tensor, Tensor]:
        known = {name: values[rows, None] for name, values in self.known.items()}
        values, spectra, jacobians = self.values(points), [], []
        for group in self._groups:
            # With a copy of the parameters for each sample, one backward pass gives the Jacobian.
            copies = [column[:, None] for column in values.unbind(1)]
            if derive:
                copies = [c.expand(-1, len(group.offsets_ppm)).requires_grad_() for c in copies]
            with torch.set_grad_enabled(derive):
                p = self._fixed | known | dict(zip(self.names, copies, strict=True))
                peak_ut = group.peak_ut
                for name, number in self._gains.items():
                    peak_ut = peak_ut * p[name].where(group.level == number, 1)
                frames = group.offsets_ppm, peak_ut, group.recovery_s, group.saturation
                signal = self.model.signal(p, *frames, self._shifts[rows][:, group.level], draft)
            count, m0_of = len(group.m0_of), group.m0_of
            m0 = signal.detach()[:, m0_of]
            spectra.append(signal.detach()[:, :count] / m0)
            if derive:
                with torch.enable_grad():
                    slopes = torch.autograd.grad(signal.sum(), copies, materialize_grads=True)
                stacked = torch.stack(slopes, dim=1) * values.where(self.is_log, 1)[:, :, None]
                change = stacked[:, :, :count] - spectra[-1][:, None] * stacked[:, :, m0_of]
                jacobians.append(change / m0[:, None])
        return torch.cat(spectra, dim=1), torch.cat(jacobians, dim=2) if derive else values[:0]


class _Group:
    """The frames of levels that share a saturation, followed by each level's M0 frame."""

    def __init__(self, saturation: Saturation, numbers: Sequence[int], levels: Sequence[Level]):
        z, (m0_ppm, m0_share, m0_recovery_s) = levels[0].z, saturation.m0_frame
        own = torch.repeat_interleave(torch.tensor([len(level.offsets_ppm) for level in levels]))
        own, every = own.to(z.device), torch.arange(len(levels), device=z.device)
        peaks = z.new_tensor([level.peak_ut for level in levels])
        self.saturation, self.m0_of = saturation, len(own) + own
        self.level = numbers[0] + torch.cat([own, every])
        offsets = [level.offsets_ppm.to(z) for level in levels]
        self.offsets_ppm = torch.cat([*offsets, torch.full_like(peaks, m0_ppm)])
        self.peak_ut = torch.cat([peaks[own], m0_share * peaks])
        self.recovery_s = torch.full_like(self.peak_ut, saturation.recovery_s or 0)
        self.recovery_s[len(own) :] = m0_recovery_s
