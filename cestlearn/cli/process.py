"""The `cestlearn` program: a process that exists for one command, and is set up for its speed."""

import atexit
import gc
import os
import sys
from contextlib import AbstractContextManager, ExitStack

PLUGINS = "CESTLEARN_PLUGINS"
"""The environment variable that lists a user's own code."""
_WITH_SECOND_PROCESS = {"fit", "predict"}


def run() -> None:
    """Run the command line, and end the process."""
    gc.set_threshold(20_000)  # Imports make many objects, and no garbage.
    codes: list[int] = []
    with ExitStack() as stack:
        # A user's own code may change how figures look, and may count on an orderly end.
        runs_users_code = os.environ.get(PLUGINS) or any(".py:" in word for word in sys.argv)
        if _WITH_SECOND_PROCESS.intersection(sys.argv[1:2]) and not runs_users_code:
            atexit.register(_exit_at_once, codes)  # As the first handler, it runs last.
            stack.enter_context(_second_process())
        from cestlearn.cli.main import main

        codes.append(main())
    sys.exit(codes[0])


def _second_process() -> AbstractContextManager[None]:
    from cestlearn.core.code import code_version
    from cestlearn.core.second_process import second_process
    from cestlearn.preprocessing.nonnegative import get_ready_to_solve
    from cestlearn.report.pictures import get_ready_to_draw

    # Idle threads of torch and NumPy would spin, and take the cores from those that have work.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return second_process(code_version, get_ready_to_solve, get_ready_to_draw)


def _exit_at_once(codes: list[int]) -> None:
    """Skip the taking apart of torch, which lasts longer than the fit of a slice."""
    if codes == [0]:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)
