"""What the comparison of fits keeps of each scan."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cestlearn.evaluation.region_pairs import describes_tissue
from cestlearn.evaluation.scan_maps import ScanMaps


@dataclass(frozen=True)
class Agreement:
    """A row of `agreement.csv`: one map against that of the first folder, voxel by voxel."""

    run: str
    subject: str
    map: str
    n_voxels: int
    """The voxels that have a value in both."""
    correlation: float
    mean_difference: float
    rms_difference: float


def agreements(run: str, maps: ScanMaps, first: ScanMaps) -> Iterator[Agreement]:
    """Compare each measured map that two fits share. They must lie on one grid."""
    for name in filter(describes_tissue, (name for name in maps.by_name if name in first.by_name)):
        pair = np.stack([one.volume(name).numpy().ravel() for one in (maps, first)])
        ours, theirs = pair[:, np.isfinite(pair).all(axis=0)].astype(float)
        if len(ours):
            varies = np.ptp(ours) > 0 and np.ptp(theirs) > 0
            correlation = float(np.corrcoef(ours, theirs)[0, 1]) if varies else math.nan
            mean, rms = np.mean(ours - theirs), np.sqrt(np.mean(np.square(ours - theirs)))
            yield Agreement(
                run, maps.subject, name, len(ours), correlation, float(mean), float(rms)
            )
