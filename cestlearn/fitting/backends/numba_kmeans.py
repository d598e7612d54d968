"""The k-means kernel, which takes one group at a time so that it stays in the cache.

`blocks` holds the group's spectra `WIDTH` at a time: offset j of block b is row b * n_offsets + j.
Indices are cast to unsigned where that lets a loop vectorise.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.threads import run_tasks
from cestlearn.fitting.backends.compiling import entry_point, inner
from cestlearn.fitting.backends.kmeans import LLOYD_STEPS, Parts
from cestlearn.fitting.backends.lanes import WIDTH, broadcast, if_less, load, store

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

_ROWS_PER_TASK = 4096
_BLOCKS = 4
"""The sums of this many blocks grow side by side, since each addition must wait for the last."""


def split_groups(z: Tensor, rows: Tensor, sizes: Tensor, draws: Tensor) -> Parts:
    """Split each group of spectra in k, as `kmeans` describes, computing in float32."""
    spectra = z.float().contiguous()
    parts = Parts.blank(spectra, rows, draws)
    arrays = [values.numpy() for values in (spectra, rows, sizes.cumsum(0), draws.double(), *parts)]
    task_of_group = (sizes.cumsum(0) - sizes) // _ROWS_PER_TASK
    tasks = torch.arange(len(sizes)).split(task_of_group.unique(return_counts=True)[1].tolist())

    def split_some(groups: Tensor) -> None:
        n_blocks = int(sizes[groups].max()) // WIDTH + _BLOCKS
        work = [np.zeros((n_blocks * n, WIDTH), np.float32) for n in (z.shape[1], 1, 1)]
        _split(groups.numpy(), *arrays, *work)

    run_tasks(split_some, tasks)
    return parts._replace(means=parts.means.to(z), deviations=parts.deviations.to(z))


@inner
def _assign(
    blocks: Floats, n: int, centres: Floats, first: int, end: int, distance: Floats, nearest: Floats
) -> None:
    """Bring the centres from `first` to `end` into each spectrum's `nearest` and `distance`."""
    n_offsets = centres.shape[1]
    for block in range(0, (n + WIDTH - 1) // WIDTH, _BLOCKS):
        for part in range(first, end):
            s0 = s1 = s2 = s3 = broadcast(0.0)
            for j in range(n_offsets):
                row, centre = block * n_offsets + j, broadcast(centres[part, j])
                g0, g1 = load(blocks, row) - centre, load(blocks, row + n_offsets) - centre
                row += 2 * n_offsets
                g2, g3 = load(blocks, row) - centre, load(blocks, row + n_offsets) - centre
                s0, s1, s2, s3 = s0 + g0 * g0, s1 + g1 * g1, s2 + g2 * g2, s3 + g3 * g3
            _keep_nearer(distance, nearest, block, s0, part)
            _keep_nearer(distance, nearest, block + 1, s1, part)
            _keep_nearer(distance, nearest, block + 2, s2, part)
            _keep_nearer(distance, nearest, block + 3, s3, part)


@inner
def _keep_nearer(distance: Floats, nearest: Floats, block: int, total: Any, part: int) -> None:
    best = if_less(0, part, load(distance, block), np.inf)
    # The centre of an empty part is NaN, and never wins.
    store(nearest, block, if_less(total, best, part, load(nearest, block)))
    store(distance, block, if_less(total, best, total, best))


@inner
def _draw(distance: Floats, n: int, draw: float) -> int:
    """A spectrum, with odds by its distance, or -1 if all of them sit on centres."""
    odds, left = distance.ravel(), 0.0
    for i in range(n):
        left += odds[i]
    left *= draw
    for i in range(n):
        left -= odds[i]
        if left < 0:
            return i
    return -1


@inner
def _move(
    z: Floats, rows: Integers, nearest: Floats, parts: Integers, counts: Integers, sums: NDArray
) -> bool:
    """Put each spectrum into its nearest part, and say whether any has moved."""
    moved, wanted = False, nearest.ravel()
    for i in range(len(rows)):
        old, new = parts[i], int(wanted[i])
        if new != old:
            moved, parts[i], row = True, new, np.uint64(rows[i])
            counts[new] += 1
            for j in range(z.shape[1]):
                sums[np.uint64(new), j] += z[row, j]
            if old >= 0:
                counts[old] -= 1
                for j in range(z.shape[1]):
                    sums[np.uint64(old), j] -= z[row, j]
    return moved


@entry_point
def _split(
    groups: Integers,
    z: Floats,
    all_rows: Integers,
    ends: Integers,
    draws: NDArray[np.float64],
    of_row: Integers,
    sizes: Integers,
    means: Floats,
    deviations: Floats,
    blocks: Floats,
    distance: Floats,
    nearest: Floats,
) -> None:
    k, n_offsets = means.shape[1:]
    for group in groups:
        start = ends[group - 1] if group else 0
        rows, parts = all_rows[start : ends[group]], of_row[start : ends[group]]
        n, centres, counts, spread = len(rows), means[group], sizes[group], deviations[group]
        for i in range(n):
            parts[i], row = -1, np.uint64(rows[i])
            for j in range(n_offsets):
                blocks[np.uint64(i // WIDTH * n_offsets + j), i % WIDTH] = z[row, j]
        for part in range(k):
            chosen = _draw(distance, n, draws[group, part]) if part else int(draws[group, 0] * n)
            for j in range(n_offsets):
                centres[part, j] = z[rows[chosen], j] if chosen >= 0 else np.nan
            _assign(blocks, n, centres, part, part + 1, distance, nearest)

        sums = np.zeros((k, n_offsets))
        for step in range(LLOYD_STEPS + 1):
            if step:
                _assign(blocks, n, centres, 0, k, distance, nearest)
            if not _move(z, rows, nearest, parts, counts, sums):
                break
            for part in range(k):
                for j in range(n_offsets):
                    centres[part, j] = sums[part, j] / counts[part] if counts[part] else np.nan

        for i in range(n):
            row, own = np.uint64(rows[i]), np.uint64(parts[i])
            for j in range(n_offsets):
                gap = z[row, j] - centres[own, j]
                spread[own, j] += gap * gap
        for part in range(k):
            for j in range(n_offsets):
                spread[part, j] = np.sqrt(spread[part, j] / max(counts[part] - 1, 1))
