"""Natural cubic splines over the offset axis.

Voxels share their offsets, so a spline is a linear map of the samples. It follows from one linear
system (Reinsch, Numer Math 1967; 10:177), which is solved here since importing SciPy's splines
takes longer than correcting a volume.
"""

from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from cestlearn.core.threads import product

Values = NDArray[np.float64]
Numbers = TypeVar("Numbers", Values, Tensor)

_CLOSE_PPM = 0.1
_CLOSE_SHARE_OF_GAP = 0.3


class Spline(NamedTuple):
    """A spline for each sample, whose value at any offset is that sample's weight there."""

    knots: Values
    values: Values
    """(n_knots, n_samples)."""
    bends: Values
    """The second derivatives at the knots, likewise."""

    def __call__(self, offsets_ppm: ArrayLike) -> Values:
        """Return the samples' weights (..., n_samples) at any offsets (...)."""
        piece, t, gap = self._locate(offsets_ppm)
        ends = (at_knots[piece + step] for at_knots in (self.values, self.bends) for step in (0, 1))
        return along_piece(t, gap, *ends)

    def bend(self, offsets_ppm: ArrayLike) -> Values:
        """Return the samples' weights in the second derivative."""
        piece, t, _ = self._locate(offsets_ppm)
        return (1 - t) * self.bends[piece] + t * self.bends[piece + 1]

    def squared_weights(self, offsets_ppm: ArrayLike) -> Values:
        """Return the sum of the samples' squared weights at any offsets (...)."""
        piece, t, gap = self._locate(offsets_ppm)
        ends = np.stack([self.values[:-1], self.values[1:], self.bends[:-1], self.bends[1:]], 1)
        shares = along_piece(t, gap, *np.eye(4))  # Of a piece's two values and two bends.
        products = (ends @ ends.swapaxes(1, 2))[piece]
        return np.asarray(np.einsum("...i,...ij,...j", shares, products, shares))

    def _locate(self, offsets_ppm: ArrayLike) -> tuple[NDArray[np.intp], Values, Values]:
        wanted = np.asarray(offsets_ppm, dtype=float)
        piece = np.asarray(self.knots[1:-1].searchsorted(wanted, "right"))
        gap = np.diff(self.knots)[piece, None]
        return piece, (wanted[..., None] - self.knots[piece, None]) / gap, gap


def along_piece(
    t: Numbers, gap: Numbers, left: Numbers, right: Numbers, left_bend: Numbers, right_bend: Numbers
) -> Numbers:
    """Read a cubic from its values and second derivatives at two knots, a share `t` along."""
    rest = 1 - t
    sag = (left_bend * (1 + rest) + right_bend * (1 + t)) * (gap * gap / 6)
    return rest * left + t * (right - rest * sag)


def sample_weights(
    offsets_ppm: Values, stiffness: float = 0.0, importance: Values | float = 1.0
) -> Spline:
    """Return the spline through samples at ascending offsets or, with a `stiffness`, near them.

    It minimises the sum over its knots of importance × error², plus stiffness × the integral of its
    squared second derivative.
    """
    to_knots = merge_close_samples(offsets_ppm)
    knots = to_knots @ offsets_ppm
    gaps = np.diff(knots)
    # From the values to the change of slope at each inner knot. This is Reinsch's Q, transposed.
    kinks = np.diff(np.diff(np.eye(len(knots)), axis=0) / gaps[:, None], axis=0)
    beside = np.diag(gaps[1:], 1)[:-1, :-1] / 6
    yielding = (stiffness / importance * kinks).T  # How far the bends pull each value aside.
    system = np.diag(gaps[:-1] + gaps[1:]) / 3 + beside + beside.T + kinks @ yielding
    bends = np.linalg.solve(system, kinks @ to_knots)
    return Spline(knots, to_knots - yielding @ bends, np.pad(bends, ((1, 1), (0, 0))))


def interpolate(z: Tensor, offsets_ppm: Tensor, wanted_ppm: Tensor) -> Tensor:
    """Read spectra `z` (..., n_offsets) at `wanted_ppm`. Offsets may repeat, in any order."""
    offsets, order = offsets_ppm.cpu().double().sort()
    weights = torch.from_numpy(sample_weights(offsets.numpy())(wanted_ppm.cpu().numpy()))
    return product(z, weights[:, order.argsort()].T.to(z))


def merge_close_samples(offsets_ppm: Values) -> Values:
    """Return the matrix (n_knots, n_offsets) that averages each tight cluster into one knot.

    A spline forced through both 3.5 and 3.503 ppm takes their noise for a slope, and overshoots.
    """
    gaps = np.diff(offsets_ppm, prepend=-np.inf, append=np.inf)
    if gaps.min() > _CLOSE_PPM:
        return np.eye(len(offsets_ppm))
    rows, first = [], 0
    while first < len(offsets_ppm):
        spans = offsets_ppm[first:] - offsets_ppm[first]
        flanks = np.minimum(gaps[first], gaps[first + 1 :])
        size = 1 + np.flatnonzero(spans <= np.minimum(_CLOSE_PPM, _CLOSE_SHARE_OF_GAP * flanks))[-1]
        rows.append(np.zeros(len(offsets_ppm)))
        rows[-1][first : first + size] = 1 / size
        first += size
    return np.array(rows).reshape(len(rows), len(offsets_ppm))
