"""Split a region into a few groups of similar spectra.

The mean of a narrow and a broad line is no line of any width, so a fit of the mean spectrum of
tissue and fluid would put the misfit into the weak pools. Each group's mean can be fitted.
"""

import numpy as np
from numpy.typing import NDArray

_MAX_GROUPS, _MAX_SAMPLES = 6, 1500
_ALIKE_RMS = 0.012
"""Spectra that differ by less than this in Z, as an RMS over offsets, can be averaged."""


def tissue_groups(z: NDArray, noise_sd: float) -> NDArray[np.intp]:
    """Return the group (n,) of each finite spectrum in `z` (n, n_offsets), counted from 0."""
    sample = z[:: 1 + len(z) // _MAX_SAMPLES].astype(float)
    # The noise of M0 scales a whole spectrum, and must not pass for a tissue.
    along = sample.mean(axis=0) / np.linalg.norm(sample.mean(axis=0))
    groups = [sample - np.outer(sample @ along, along)]
    splits = [_split(groups[0], noise_sd)]
    while len(groups) < _MAX_GROUPS:
        best = max(range(len(groups)), key=lambda index: splits[index][0])
        if splits[best][0] <= 0:
            break
        whole, (_, upper) = groups.pop(best), splits.pop(best)
        groups += [whole[upper], whole[~upper]]
        splits += [_split(group, noise_sd) for group in groups[-2:]]
    centres = np.array([group.mean(axis=0) for group in groups], dtype=z.dtype)
    return (z @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)


def _split(group: NDArray, noise_sd: float) -> tuple[float, NDArray]:
    """Return how far a group's spread exceeds what is harmless, and one of its two halves."""
    (count, n_offsets), centred = group.shape, group - group.mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred / count)
    # White noise alone gives a largest variance near the edge of the Marchenko-Pastur law.
    from_noise = (noise_sd * (1 + np.sqrt(n_offsets / count))) ** 2
    excess = variances[-1] - 2 * from_noise - n_offsets * _ALIKE_RMS**2
    scores = centred @ directions[:, -1]
    upper = scores > 0
    for _ in range(5 if excess > 0 else 0):
        upper = scores > (scores[upper].mean() + scores[~upper].mean()) / 2
    return count * excess, upper
