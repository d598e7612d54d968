"""Rigid registration of many frames to one image whose contrast they need not share.

Saturation changes each tissue's brightness, and near water B0 shades the image. So frames are
compared in small tiles, each with a gain and an offset of its own. Gauss-Newton steps use the
reference's gradients, which lets all frames share most of the work.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, grid_sample

from cestlearn.core.threads import by_batches
from cestlearn.preprocessing.poses import in_plane, pose_of

MIN_SIDE = 16
"""Of the two longest axes. Smaller images hold too few tiles."""
MIN_SLICES_FOR_3D = 4
_TILE = 4
_MAX_TILES = 768
_MAX_STEPS = 25
_TOLERANCE_VOXELS = 0.01
_MIN_CORRELATION = 0.7
_MIN_EXPLAINED = 0.4
_CLEARLY_BETTER = 0.005
_FRAMES_PER_BATCH = 64
_VOXELS_IN_CPU_CACHE = 2**18
_FIRST_TURNS_DEGREES = (-36.0, -24.0, -12.0, 12.0, 24.0, 36.0)


class Reference:
    """An image (x, y, z) to register to, with NaN where it shows nothing."""

    def __init__(self, image: Tensor, voxel_size: Sequence[float]):
        size = torch.tensor(voxel_size, dtype=torch.float64)
        image = image.masked_fill(image.isinf(), torch.nan)
        image = image / image.nan_to_num(0).abs().max().clamp_min(1e-30)
        self._scales = [_Scale(image, size, factors) for factors in _pyramid(image.shape, size)]
        self.coarseness = torch.tensor([max(scale.factors) for scale in self._scales])

    def locate(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Find the poses of `frames` (x, y, z, n), and their standard errors in voxels."""
        found = []
        for batch in frames.movedim(3, 0).split(_FRAMES_PER_BATCH):
            far = pose_of(self._scales[0].whole_voxel_shifts(batch))
            for scale in self._scales:
                far_errors, far_match = scale.refine(batch, far)
            # Coarse scales go astray where a tissue vanishes, as fat does at its own offset.
            near = pose_of(torch.zeros(len(batch), 6, dtype=torch.float64))
            errors, match = self._scales[-1].refine(batch, near)
            wins = far_match > match + _CLEARLY_BETTER
            found.append((far.where(wins[:, None, None], near), far_errors.where(wins, errors)))
        poses, errors = map(torch.cat, zip(*found, strict=True))
        return poses, errors

    def locate_turned(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Do as `locate`, but from several turns within the plane, which reaches further."""
        axis = torch.tensor([0, 0, 0, *in_plane(frames.shape, 0, across=1)], dtype=torch.float64)
        turns = pose_of(torch.tensor(_FIRST_TURNS_DEGREES).deg2rad()[:, None] * axis)
        found = []
        for frame in frames.movedim(3, 0):
            copies, poses = frame.expand(len(turns), *frame.shape), turns.clone()
            for scale in self._scales:
                errors, match = scale.refine(copies, poses)
            found.append((poses[match.argmax()], errors[match.argmax()]))
        poses, errors = map(torch.stack, zip(*found, strict=True))
        return poses, errors

    def linear_estimate(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Take one Gauss-Newton step from no motion: (scale, frame, 6), and its standard errors.

        Unlike `locate`, this cannot creep on noise in a direction that the image does not show.
        """
        found = []
        for batch in frames.movedim(3, 0).split(_FRAMES_PER_BATCH):
            size = 1 + _VOXELS_IN_CPU_CACHE // batch[0].numel()
            samples = by_batches(self._tiles_in_place, size, batch).transpose(0, 1)
            by_scale = samples.split([len(scale.indices) for scale in self._scales])
            steps, errors = zip(*map(_Scale.first_step, self._scales, by_scale), strict=True)
            found.append((torch.stack(steps), torch.stack(errors)))
        return torch.cat([pair[0] for pair in found], 1), torch.cat([pair[1] for pair in found], 1)

    def _tiles_in_place(self, frames: Tensor) -> Tensor:
        """Read the tiles of all scales (frame, tile, sample). Each scale pools the next finer."""
        found, pooled = list[Tensor](), [1, 1, 1]
        for scale in reversed(self._scales):
            frames = _pool(frames, [a // b for a, b in zip(scale.factors, pooled, strict=True)])
            pooled, rows = scale.factors, frames.transpose(1, 3).flatten(1)
            found.insert(0, torch.from_numpy(rows.numpy().take(scale.file_indices, axis=1)))
        return torch.cat(found, dim=1)

    def length(self, steps: Tensor) -> Tensor:
        """Measure how far shifts and small turns (..., 6) move the object, as an RMS in voxels."""
        return self._scales[-1].length(steps)


def _pyramid(shape: Sequence[int], voxel_size: Tensor) -> list[list[int]]:
    """List how many voxels each scale pools along each axis, from coarse to fine."""
    factors, pyramid = torch.ones(3, dtype=torch.long), [[1, 1, 1]]
    while (can_halve := torch.tensor(shape) // (2 * factors) >= MIN_SIDE).sum() >= 2:
        spacing = factors * voxel_size
        factors = factors * (1 + (can_halve & (spacing < 1.5 * spacing[can_halve].min())))
        pyramid.append(factors.tolist())
    return pyramid[::-1]


def _pool(images: Tensor, factors: Sequence[int]) -> Tensor:
    """Average images (n, x, y, z) over blocks whose sides are powers of 2. `avg_pool3d` is slow."""
    for axis in sorted((1, 2, 3), key=images.stride, reverse=True):
        for _ in range(factors[axis - 1].bit_length() - 1):
            pairs = images.narrow(axis, 0, images.shape[axis] // 2 * 2).unflatten(axis, (-1, 2))
            images = torch.add(*pairs.unbind(axis + 1)).mul_(0.5)
    return images


class _Scale:
    """The reference's tiles at one resolution."""

    def __init__(self, image: Tensor, voxel_size: Tensor, factors: list[int]):
        self.factors, self.spacing = factors, voxel_size * torch.tensor(factors)
        self.origin = (self.spacing - voxel_size * torch.tensor(image.shape)) / 2
        image = _pool(image[None], self.factors)[0].double()
        self.image = image.nan_to_num(0)
        self.shape = torch.tensor(image.shape)
        slides = self.shape >= MIN_SLICES_FOR_3D
        gradients = image.new_zeros(*image.shape, 3)
        for axis in slides.nonzero()[:, 0].tolist():
            gradients[..., axis] = torch.gradient(image, dim=axis)[0] / self.spacing[axis]
        self.indices = indices = _choose_tiles(image, gradients.square().sum(dim=-1))
        self.file_indices = np.ravel_multi_index(indices.numpy().T, image.shape, order="F").T
        self.places = self.origin + self.spacing * indices  # (tile, sample, 3)
        values, gradients = (part[indices.unbind(-1)].nan_to_num(0) for part in (image, gradients))

        values = (values - values.mean(dim=1, keepdim=True))[..., None]
        self.to_gain = values / (values.square().sum(dim=1, keepdim=True) + 1e-9)
        self.to_residual = torch.eye(_TILE**2) - 1 / _TILE**2 - values @ self.to_gain.mT
        # A turn about one axis needs the other two, so a thin slab moves within its plane only.
        turns = torch.linalg.cross(self.places, gradients) * (slides.roll(1) & slides.roll(2))
        self.jacobian = self.to_residual @ torch.cat([gradients, turns], dim=-1)
        self.normal = self.jacobian.mT @ self.jacobian

        levers = torch.linalg.cross(torch.eye(3).double()[None], self.places[:, :1])
        moves = torch.cat([torch.eye(3).expand_as(levers), levers], dim=1) / voxel_size
        self.metric = (moves @ moves.mT).mean(dim=0)

    def length(self, steps: Tensor) -> Tensor:
        return ((steps @ self.metric) * steps).sum(dim=-1).sqrt()

    def whole_voxel_shifts(self, frames: Tensor) -> Tensor:
        """Find shifts (n, 6) by cross-correlation, which sees further than the tiles do."""
        images = torch.cat(
            [self.image[None], _pool(frames, self.factors).nan_to_num(0, 0, 0).double()]
        )
        images = images.clamp_min(0).sqrt()  # So that a bright spot does not decide alone.
        images = images - images.mean(dim=(1, 2, 3), keepdim=True)
        images = images / images.square().sum(dim=(1, 2, 3), keepdim=True).sqrt().clamp_min(1e-30)
        long = self.shape >= MIN_SIDE
        axes, thin = ((kind.nonzero()[:, 0] + 1).tolist() for kind in (long, ~long))
        spectra = torch.fft.fftn(images, dim=axes)
        scores = torch.fft.ifftn(spectra[1:] * spectra[0].conj(), dim=axes).real
        scores = scores.sum(dim=thin, keepdim=True) if thin else scores
        best, place = scores.flatten(1).max(dim=1)
        shifts = torch.from_numpy(
            np.column_stack(np.unravel_index(place.numpy(), scores.shape[1:]))
        )
        shifts = (shifts + self.shape // 2) % self.shape - self.shape // 2
        clear = (best > _MIN_CORRELATION) & (best > scores[:, 0, 0, 0] + 0.02)
        return torch.hstack([shifts * clear[:, None] * self.spacing, torch.zeros(len(frames), 3)])

    def first_step(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        inside = samples.sum(dim=-1).isfinite().double()
        return self._step(samples.nan_to_num(0, 0, 0).double().contiguous(), inside)[:2]

    def refine(self, frames: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """Improve `poses` in place. Returns their standard errors, and the tiles' mean R²."""
        frames = _pool(frames, self.factors)
        errors, match = torch.empty(2, len(frames), dtype=torch.float64)
        active = torch.arange(len(frames))
        for _ in range(_MAX_STEPS):
            samples = self._sample(frames, poses[active], active)
            step, errors[active], match[active] = self._step(*samples)
            poses[active] = poses[active] @ pose_of(step)
            active = active[self.length(step) > _TOLERANCE_VOXELS * max(self.factors) ** 2]
            if not len(active):
                break
        return errors, match

    def _sample(self, frames: Tensor, poses: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Read the moved tiles (tile, frame, sample), and say how fully each is in view."""
        linear = (poses[:, :3, :3] / self.spacing[:, None]).float()
        shift = ((poses[:, :3, 3] - self.origin) / self.spacing).float()
        indices = self.places.flatten(0, 1).float() @ linear.mT + shift[:, None]
        grids = ((2 * indices + 1) / self.shape - 1).flip(-1)[:, None, None, None]
        by_frame = [
            grid_sample(frames[number][None, None], grid, "bilinear", "border", False)
            for number, grid in zip(numbers.tolist(), grids, strict=True)
        ]
        samples = torch.cat(by_frame).reshape(len(poses), *self.places.shape[:2])
        corners = indices.unflatten(1, self.places.shape[:2])[:, :, [0, _TILE - 1, -_TILE, -1]]
        beyond = torch.maximum(-corners, corners - (self.shape - 1)).amax(dim=(2, 3))
        inside = (1 - 2 * beyond).clamp(0, 1) * samples.sum(dim=-1).isfinite()
        return samples.nan_to_num(0, 0, 0).double().transpose(0, 1), inside.double().T

    def _step(self, samples: Tensor, inside: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gains = (samples @ self.to_gain)[..., 0]
        misfit = (samples @ self.to_residual).square().sum(dim=-1)
        # Tiles that a gain cannot explain, such as a pulsating vessel's, count less.
        floor = 0.2 * misfit.median(dim=0).values + 1e-6 * samples.square().sum(dim=-1).mean(dim=0)
        weights = inside / (misfit + floor + 1e-100)
        pulls = (weights * gains)[..., None] * (samples @ self.jacobian)
        normal = torch.einsum("tf,tpq->fpq", weights * gains.square(), self.normal)
        # Damping holds still what the image does not show, such as a slide along a tube.
        stiffness = (normal.diagonal(dim1=1, dim2=2) / self.metric.diagonal()).amax(dim=1)
        damping = (1e-3 * stiffness + 1e-12)[:, None, None] * self.metric.diagonal().diag()
        votes = torch.einsum("fpq,tfq->tfp", torch.linalg.inv(normal + damping), pulls)
        blind = (stiffness < 1e-9) | (inside.mean(dim=0) < 0.25)
        step = -votes.sum(dim=0).masked_fill(blind[:, None], 0)
        # Far from the right pose, the tiles can agree with each other and still explain little.
        variance = (samples - samples.mean(dim=-1, keepdim=True)).square().sum(dim=-1)
        explained = inside * (variance - misfit) * (gains > 0)
        blind |= explained.sum(dim=0) < _MIN_EXPLAINED * (inside * variance).sum(dim=0)
        match = (explained / (variance + 1e-100)).sum(dim=0) / inside.sum(dim=0).clamp_min(1)
        return step, self.length(votes).norm(dim=0).masked_fill(blind, torch.inf), match


def _choose_tiles(image: Tensor, edges: Tensor) -> Tensor:
    """Return the indices (tile, sample, 3) of flat tiles with structure, all over the object."""
    sides = [int(side) for side in in_plane(image.shape, _TILE, across=1)]
    strides = [max(1, side // 2) for side in sides]
    brightness, energy = (avg_pool3d(v[None], sides, strides)[0] for v in (image.abs(), edges))
    brightness = brightness.masked_fill(energy.isnan(), torch.nan).nan_to_num(-1)
    bright = brightness >= 0.15 * brightness.clamp_min(0).quantile(0.98)
    chosen = bright & (energy >= energy[bright].quantile(0.3)) if bright.any() else ~bright
    starts = chosen.nonzero() * torch.tensor(strides)
    spread = torch.linspace(0, len(starts) - 1, min(len(starts), _MAX_TILES)).long()
    return starts[spread, None] + torch.cartesian_prod(*map(torch.arange, sides))
