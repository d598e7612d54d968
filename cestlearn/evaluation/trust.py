"""How many of a scan's voxels lie outside a model's training data."""

from cestlearn.core.scan import ParameterMaps
from cestlearn.evaluation.metrics import OUTLIER


def flagged_share(trust: ParameterMaps) -> float:
    """Return the share of the voxels with values that lie outside the training data."""
    return float(trust[OUTLIER].nanmean())
