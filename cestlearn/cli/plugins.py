"""The user's own fit methods, learners and file formats, for the commands."""

import os
import runpy

from cestlearn.cli.process import PLUGINS
from cestlearn.core.errors import users_code
from cestlearn.core.paths import user_path
from cestlearn.io.text import require_file


def load_plugins() -> None:
    """Run the Python files that CESTLEARN_PLUGINS lists, so that they can add to the tables."""
    for name in filter(None, os.environ.get(PLUGINS, "").split(os.pathsep)):
        require_file(path := user_path(name))
        with users_code(path):
            runpy.run_path(str(path), run_name="cestlearn_plugin")
