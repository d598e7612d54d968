"""`view`: look at maps and spectra, and draw regions, in a browser or a notebook."""

import os
import sys
import webbrowser
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cestlearn.core.errors import InputError, require_extra
from cestlearn.core.paths import user_path
from cestlearn.core.progress import in_notebook
from cestlearn.io.sources import as_source

if TYPE_CHECKING:
    from cestlearn.report.viewer.server import Viewer

_LAST_PORT = 65535


def view(
    results: Any,
    underlay: Any = None,
    *,
    out: str | Path | None = None,
    port: int | None = None,
    browser: bool | None = None,
) -> "Viewer":
    """Start the viewer, and return at once. As a cell's last line, it appears in the notebook.

    It runs until its `close()` is called or Python ends. In a script, call its `wait()`.

    Args:
        results: A folder that cestlearn has written, or one that holds several. It may also be
            what `fit_scan`, `predict_scan` or `load_maps` returns, or a list of those.
        underlay: An anatomical image to show under the maps, in place of M0. It is a file or a
            nibabel image on any grid in the scan's space, or an array on the scan's grid. In a
            path, "{subject}" stands for each subject's name.
        out: The folder that regions are saved in. By default it is `drawn_regions`, within the
            folder of results or, for maps in memory, within the working folder.
        port: The port on this computer. By default, any free one.
        browser: Whether to open the viewer in a browser. By default, only outside a notebook.
    """
    require_extra("viewer", "the viewer", "bokeh")
    if port is not None and not (isinstance(port, int) and 0 <= port <= _LAST_PORT):
        raise InputError(f"`port` is {port!r}. Give a whole number up to {_LAST_PORT}.")
    saves_in = None if out is None else user_path(out).absolute()
    if saves_in and saves_in.is_file():
        raise InputError(f"`out` is the file {saves_in}. Name a folder for the regions.")
    # Bokeh is an extra, and torch is slow to import, so both wait for the checks above.
    from cestlearn.pipeline.view_contents import subjects_in, subjects_of_maps
    from cestlearn.report.viewer.server import Viewer
    from cestlearn.report.viewer.workspace import GIVEN_UNDERLAY, Workspace

    if isinstance(results, str | os.PathLike):
        folder = user_path(os.fsdecode(results)).resolve()
        list_subjects: Any = partial(subjects_in, folder)
    else:
        subjects = subjects_of_maps(results if isinstance(results, list | tuple) else [results])
        folder, list_subjects = Path.cwd(), subjects.copy
    source = as_source(underlay, "underlay")
    if isinstance(source, str):  # A notebook may change its working folder while the viewer runs.
        source = str(user_path(source).absolute())
    workspace = Workspace(list_subjects, folder, saves_in, source)
    if source is not None:  # A wrong file is refused here, and not only on the page.
        workspace.anatomy(workspace.subjects[0], 0, GIVEN_UNDERLAY)
    viewer = Viewer(workspace, port or 0)
    if browser is None:
        browser = _has_screen() and not in_notebook()
    if browser:
        webbrowser.open(viewer.url)
    return viewer


def _has_screen() -> bool:
    """Without a screen, Linux would start a text browser in the terminal."""
    return sys.platform != "linux" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
