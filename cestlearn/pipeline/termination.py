"""Let a run keep its finished results when a scheduler or a closed terminal ends it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cestlearn.core import progress
from cestlearn.core.errors import CestlearnError

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Unwind the block on SIGTERM or SIGHUP as on Ctrl-C, and then let the signal end the process.

    A signal that the user's program handles or ignores, as under nohup, is left alone.
    """
    in_main = threading.current_thread() is threading.main_thread()
    ours = [number for number in _SIGNALS if in_main and signal.getsignal(number) == signal.SIG_DFL]
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # A second one must not cut the saving short.
            raise KeyboardInterrupt

    for number in ours:
        signal.signal(number, interrupt)
    try:
        yield
    except CestlearnError as error:
        if received:  # It says where the results are, and nobody else will print it.
            progress.say(str(error))
        raise
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
