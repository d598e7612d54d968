"""Uncertainty and outliers, in the report of `predict`."""

from collections.abc import Sequence

from cestlearn.core.scan import ParameterMaps
from cestlearn.evaluation.metrics import OUTLIER_SCORE, flagged_share, sd_names
from cestlearn.plot.slices import Slicer, map_gallery
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed

MEANING = (
    "A value ± 1.645 sd is a 90% interval for what the Lorentzian fit would give. A voxel whose "
    "outlier score is above 1 (red to yellow) is flagged, because its spectrum is more unusual "
    "than those of 99% of the held-out training voxels. Its interval is widened. A lesion is not "
    "always flagged."
)


def scan_trust_section(slicer: Slicer, trust: ParameterMaps, names: Sequence[str]) -> Section:
    """Show the standard deviations of the named maps, and the outlier score."""
    text = f"{flagged_share(trust):.1%} of the mask is flagged. {MEANING}"
    figure = map_gallery(slicer, trust, (*sd_names(names), OUTLIER_SCORE))
    return Section("Trust", text, images=[embed(figure)])
