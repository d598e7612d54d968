"""CUDA graphs, which launch a hundred small kernels for the price of one."""

import threading
from collections.abc import Callable

import torch


class _Recorders(threading.local):
    """Each device's recording stream and latest graph, whose memory the next graph takes over."""

    def __init__(self) -> None:
        self.latest: dict[torch.device, tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]] = {}


_RECORDERS = _Recorders()


def record(work: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Record the kernels of `work` without running them, and return a function that runs them.

    `work` must write its results in place, never wait for the device, and have run before.
    The function is good until the thread's next recording. `torch.cuda.graph` is not used, as it
    empties torch's memory cache each time.
    """
    stream, previous = _RECORDERS.latest.get(device) or (torch.cuda.Stream(device), None)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.stream(stream):
        pool = None if previous is None else previous.pool()
        with torch.inference_mode(False):  # It makes tensors that later recordings write to.
            graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            work()
        finally:
            graph.capture_end()
    _RECORDERS.latest[device] = stream, graph
    return graph.replay
