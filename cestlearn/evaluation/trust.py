"""Whether uncertainties hold on held-out voxels, and how many voxels lie outside training."""

from cestlearn.core.scan import ParameterMaps
from cestlearn.evaluation.metrics import OUTLIER


def flagged_share(trust: ParameterMaps) -> float:
    """Of the voxels that have values."""
    return float(trust[OUTLIER].nanmean())
