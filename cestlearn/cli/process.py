"""The `cestlearn` program: a process that exists for one command, and is set up for its speed."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

_OF_SCANS = ("fit", "predict")


def run() -> None:
    """Run the command line, and end the process."""
    gc.set_threshold(20_000)  # Imports make many objects, and no garbage.
    # Handlers run last to first, so this one follows those of all libraries that are yet to come.
    codes: list[int] = []
    atexit.register(_exit_at_once, codes)
    with _set_up_for_scans() if sys.argv[1:2] and sys.argv[1] in _OF_SCANS else nullcontext():
        from cestlearn.cli.main import main

        codes.append(main())
    sys.exit(codes[0])


@contextmanager
def _set_up_for_scans() -> Iterator[None]:
    from cestlearn.core.second_process import second_process
    from cestlearn.preprocessing.nonnegative import get_ready_to_solve
    from cestlearn.report.pictures import get_ready_to_draw

    # Idle threads of torch and NumPy would spin, and take the cores from those that have work.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with second_process(_get_versions, get_ready_to_solve, get_ready_to_draw):
        yield


def _get_versions() -> None:
    from cestlearn.core.code import code_version

    code_version()


def _exit_at_once(codes: list[int]) -> None:
    """Skip the taking apart of torch, which lasts longer than the fit of a slice."""
    from cestlearn.cli.plugins import PLUGINS

    if codes == [0] and not os.environ.get(PLUGINS):  # A plugin may have left a file open.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
