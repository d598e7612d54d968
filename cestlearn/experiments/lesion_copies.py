"""A subject's virtual lesions: random ones to train on, and one-pool ones to test with."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cestlearn.core.disk import DiskStore, DiskTensor
from cestlearn.core.protocol import Protocol
from cestlearn.core.scan import Scan
from cestlearn.experiments.targets import TargetFitter
from cestlearn.fitting.known import bind
from cestlearn.pipeline.known import known_values
from cestlearn.training.virtual_lesions import Change, LesionMaker

MIN_COPIES, MAX_COPIES = 4096, 16_384
"""Linear models get the minimum of each subject, and networks one per voxel within these limits."""
_PROBED_VOXELS = 512
_PROBE_FACTOR = 0.5


@dataclass(frozen=True, eq=False)
class Copies:
    """Changed copies of a subject's voxels, in a random order. They wait on disk."""

    source: Tensor
    """The voxel that each copy was made from."""
    x: DiskTensor
    y: DiskTensor

    def of(self, voxels: Tensor | bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sources, inputs and targets of the copies of `voxels`."""
        rows = voxels[self.source] if isinstance(voxels, Tensor) else slice(None)
        return self.source[rows], self.x.load()[rows], self.y.load()[rows]


def lesion_maker(protocol: Protocol, scan: Scan, fitter: TargetFitter) -> LesionMaker:
    """Set up a maker that corrects and fits its copies as `fitter` does the scan."""
    targets = fitter.settings
    known = known_values(scan, targets, fitter.table.needs)
    table, own = bind(fitter.table, known, torch.empty(scan.grid.n_voxels, 0))
    return LesionMaker(
        protocol,
        table,
        b1_correction=targets.b1_correction,
        b1_ut=targets.b1_ut,
        resample_ppm=None if targets.fit_method.denoises else targets.resample_ppm,
        voxelwise=not targets.fit_method.shares_voxels and targets.pca is None and own is None,
        backend=targets.backend,
        device=targets.device,
        contrasts=fitter.contrasts,
    )


def random_lesions(
    maker: LesionMaker, x: Tensor, y: Tensor, usable: Tensor, count: int, store: DiskStore
) -> Copies:
    """Make `count` copies with every pool changed at random. Each voxel is used equally often."""
    rows, generator = _shuffled(usable)
    source = rows[torch.arange(count) % len(rows)]
    change = maker.random_change(y[rows], count, generator)
    return _stored(source, *maker.copies(x, y, source, change), store)


def one_pool_lesions(
    maker: LesionMaker, x: Tensor, y: Tensor, usable: Tensor, store: DiskStore
) -> list[Copies]:
    """For each of the maker's pools, make copies of the same voxels with that pool halved."""
    rows, n_pools = _shuffled(usable)[0][:_PROBED_VOXELS], len(maker.pools)
    factors = (1 - (1 - _PROBE_FACTOR) * torch.eye(n_pools)).repeat_interleave(len(rows), dim=0)
    change = Change(factors, torch.ones(len(factors), 1))
    new_x, new_y = maker.copies(x, y, rows.repeat(n_pools), change)
    # Where the amplitude rises, the fit has jumped to another minimum, and is no yardstick.
    own = torch.tensor(maker.amplitude_columns).repeat_interleave(len(rows))[:, None]
    rose = new_y.gather(1, own).abs() > y[rows].repeat(n_pools, 1).gather(1, own).abs()
    new_y = new_y.masked_fill(rose, torch.nan)
    by_pool = zip(new_x.chunk(n_pools), new_y.chunk(n_pools), strict=True)
    return [_stored(rows, *pair, store) for pair in by_pool]


def _shuffled(usable: Tensor) -> tuple[Tensor, torch.Generator]:
    """Shuffle the usable voxels. Their count is the seed, so no subject's name or place matters."""
    rows = usable.nonzero()[:, 0]
    generator = torch.Generator().manual_seed(len(rows))
    return rows[torch.randperm(len(rows), generator=generator)], generator


def _stored(source: Tensor, x: Tensor, y: Tensor, store: DiskStore) -> Copies:
    fitted = y.isfinite().all(dim=1)
    return Copies(source[fitted], store.put(x[fitted]), store.put(y[fitted]))
