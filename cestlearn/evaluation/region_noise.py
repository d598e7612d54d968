"""The noise of a region's mean, measured from the differences between neighbouring voxels.

Two neighbours hold nearly the same tissue, so their difference is noise as the maps have it: with
the noise of M0, and with the ties between offsets that B0 and B1 correction make. Smoothing and
zero filling make neighbours share noise. That shrinks the differences and makes a mean less
precise, and both are allowed for.
"""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]

_MAX_PAIRS, _ENOUGH_PAIRS, _FEWEST_PAIRS = 1500, 60, 10
_FAR = 4
"""Voxels that lie this far apart are taken to share no noise."""
_MIN_CORRELATION, _MAX_CORRELATION = 0.1, 0.9


class Neighbours:
    """Which of a mask's voxels lie side by side, and how much noise they share.

    `mask` is (x, y, z), and `usable` (n_voxels,) marks the rows that have values. Without
    `spectra` (n_voxels, n_offsets), each voxel's noise is taken to be its own.
    """

    def __init__(self, mask: NDArray, usable: NDArray, spectra: NDArray | None = None):
        self._places, self._usable = np.argwhere(mask), np.flatnonzero(usable)
        self._is_image = sum(length > 1 for length in mask.shape) > 1
        self._rows = np.full(np.add(mask.shape, _FAR), -1, dtype=np.int32)
        self._rows[tuple(self._places[self._usable].T)] = self._usable
        self._spectra = spectra

    @cached_property
    def correlations(self) -> NDArray:
        """The noise's correlation along each axis at distances of 1 to 3 voxels, as (3, 3)."""
        found = np.zeros((3, _FAR - 1))
        if self._spectra is None or not self._is_image or self._spectra.shape[1] < 8:
            return found
        rows = _some(self._usable)
        for axis in range(3):
            others = np.stack([self._next(rows, axis, step) for step in range(1, _FAR + 1)])
            if (whole := (others >= 0).all(axis=0)).sum() < _ENOUGH_PAIRS:
                continue
            # Tissue changes smoothly with the offset, so a third difference leaves the noise.
            differences = self._spectra[others[:, whole]] - self._spectra[rows[whole]]
            power = np.square(np.diff(differences, n=3)).mean(axis=1) + 1e-20
            correlation = 1 - np.median(power[:-1] / power[-1], axis=1)
            if correlation[0] > _MIN_CORRELATION:
                found[axis] = correlation.clip(-_MAX_CORRELATION, _MAX_CORRELATION)
        return found

    def noise_of_mean(self, values: NDArray, rows: Rows, kinds: NDArray) -> NDArray | None:
        """Return samples (n, n_columns) of the noise in the mean of `values[rows]`.

        `values` is (n_voxels, n_columns). A region with few pairs of neighbours borrows those
        nearest to it, if both voxels have the same entry in `kinds` (n_voxels,) and so span no
        border. The result is None if there are too few of those as well.
        """
        inside = np.zeros(len(kinds) + 1, dtype=bool)  # The last entry is that of row -1.
        inside[rows] = True
        some = _some(rows)
        pairs = self._pairs(some)
        pairs = pairs[inside[pairs[:, 1]]]
        if len(pairs) < _ENOUGH_PAIRS and self._is_image:
            distances = np.abs(self._places[self._usable] - self._places[rows[len(rows) // 2]])
            count = min(_ENOUGH_PAIRS, len(distances))
            nearest = distances.sum(axis=1).argpartition(count - 1)[:count]
            pairs = self._pairs(np.union1d(some, self._usable[nearest]))
            pairs = pairs[kinds[pairs[:, 0]] == kinds[pairs[:, 1]]]
        if len(pairs) < _FEWEST_PAIRS:
            return None
        first, second, axes = pairs.T
        shared = np.ones(3)
        for axis, step in np.argwhere(self.correlations):
            within = inside[self._next(some, axis, step + 1)].mean()
            shared[axis] += 2 * self.correlations[axis, step] * within
        scale = shared.clip(1).prod() / len(rows) / (2 * (1 - self.correlations[axes, 0]))
        return (values[first] - values[second]) * np.sqrt(scale)[:, None]

    def _next(self, rows: Rows, axis: int, step: int) -> Rows:
        """Return the rows of the voxels `step` further along `axis`, or -1 where there is none."""
        return self._rows[tuple((self._places[rows] + step * np.eye(3, dtype=int)[axis]).T)]

    def _pairs(self, rows: Rows) -> Rows:
        """Return a row, its neighbour and the axis between them, for each pair: (n, 3)."""
        each = [(rows, self._next(rows, axis, 1), np.full_like(rows, axis)) for axis in range(3)]
        pairs = np.concatenate(each, axis=1).T
        return pairs[pairs[:, 1] >= 0]


def _some(rows: Rows) -> Rows:
    if len(rows) <= _MAX_PAIRS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _MAX_PAIRS, replace=False))


def balanced_draws(noise: NDArray, count: int) -> NDArray:
    """Return `count` Gaussian draws (count, n_columns) with the covariance of the rows of `noise`.

    With more draws than columns, they have it exactly, so that their own luck adds no error.
    """
    variances, directions = np.linalg.eigh(noise.T.astype(float) @ noise / len(noise))
    root = directions * np.sqrt(variances.clip(0)) @ directions.T
    return _white_draws(count, len(variances)) @ root


@lru_cache(maxsize=4)
def _white_draws(count: int, n_columns: int) -> NDArray:
    random = np.random.default_rng(0).standard_normal((count, n_columns))
    left, _, right = np.linalg.svd(random, full_matrices=False)
    return np.sqrt(max(random.shape)) * left @ right
