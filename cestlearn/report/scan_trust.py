"""Uncertainty and outliers, in the report of `predict`."""

from collections.abc import Sequence

import torch
from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap

from cestlearn.core.scan import ParameterMaps
from cestlearn.evaluation.metrics import OUTLIER_SCORE, sd_names
from cestlearn.evaluation.trust import flagged_share
from cestlearn.plot.slices import Slicer, value_range
from cestlearn.report.page import Section, embed
from cestlearn.report.panels import gallery, map_panel

_FLAGGED_IN_RED: Colormap = LinearSegmentedColormap.from_list(
    "flagged", [(0, "#08203c"), (0.5, "#6f9fc8"), (0.5, "#e8262d"), (1, "#ffe14d")]
)
MEANING = (
    "A value ± 1.645 sd is a 90% interval for what the Lorentzian fit would give. A voxel whose "
    "outlier score is above 1 (red to yellow) is flagged: 99% of held-out training voxels lie "
    "closer to the training data. Intervals are wider there. A lesion need not be flagged."
)


def scan_trust_section(slicer: Slicer, trust: ParameterMaps, names: Sequence[str]) -> Section:
    text = f"{flagged_share(trust):.1%} of the mask is flagged. {MEANING}"
    panels = [
        map_panel(slicer, name, trust[name], trust_style(name, trust[name]))
        for name in (*sd_names(names), OUTLIER_SCORE)
    ]
    return Section("Trust", text, images=[embed(gallery(panels))])


def trust_style(name: str, values: torch.Tensor) -> tuple[tuple[float, float], Colormap]:
    if name == OUTLIER_SCORE:
        return (0.0, 2.0), _FLAGGED_IN_RED
    return (0.0, value_range(values)[1]), colormaps["magma"]
