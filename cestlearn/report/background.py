"""The section of a scan's report that shows the background of a fit in stages, such as PLOF."""

from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed

_MOST_REGIONS = 3


def background_sections(result: ScanMaps) -> list[Section]:
    """Return that section, for the whole mask and the first regions, or none for other models."""
    model, maps = result.pools, result.parameters
    if not (model and model.has_formula and model.stages and result.corrected):
        return []
    from cestlearn.plot.background import background_figure  # Others need no matplotlib here.

    rows = {name: (v & maps.usable).nonzero()[:, 0] for name, v in result.region_voxels.items()}
    filled = [(f"mean of {name}", own) for name, own in rows.items() if len(own)]
    figure = background_figure(model, result.corrected, maps, dict(filled[:_MOST_REGIONS]))
    text = (
        "The background is fitted outside the shaded offsets, and is then held while the peaks are "
        "fitted. Check that it follows the data on both sides of the shading."
    )
    return [Section("Background", text, images=[embed(figure)])]
