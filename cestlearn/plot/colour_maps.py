"""The colour maps of ours that matplotlib lacks, and the way to any colour map."""

from functools import cache

from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap

from cestlearn.plot.panels import Colours

_FLAGGED_IN_RED = ((0, "#08203c"), (0.5, "#6f9fc8"), (0.5, "#e8262d"), (1, "#ffe14d"))


def colour_map(colours: Colours) -> Colormap:
    """Return the colour map that a `Scale` has or names. Do not change it."""
    return colours if isinstance(colours, Colormap) else _built(colours)


@cache
def _built(colours: str | tuple[str, ...]) -> Colormap:
    found: Colormap
    if isinstance(colours, tuple):
        found = ListedColormap(colours)
    elif colours == "flagged":
        found = LinearSegmentedColormap.from_list(colours, _FLAGGED_IN_RED)
    else:
        name, _, count = colours.partition(":")  # As in "turbo:11", for so many classes.
        found = colormaps[name].resampled(int(count)) if count else colormaps[name]
    found(0)  # This builds its table, which its copies then need not build again.
    return found
