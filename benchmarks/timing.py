"""What all benchmarks measure with."""

import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from llvmlite.binding import get_host_cpu_name


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def describe_machine(*packages: str) -> str:
    hardware = f"{platform.machine()} ({get_host_cpu_name()}), {torch.get_num_threads()} threads"
    gpu = [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    versions = (f"{name} {version(name)}" for name in ("torch", "numba", "numpy", *packages))
    return ", ".join([hardware, *gpu, *versions])


def median_seconds(jobs: dict[str, Callable[[], object]], turns: int) -> dict[str, float]:
    """The jobs take turns, so that a change in the machine's speed hits them all."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + turns):
        for name, job in jobs.items():
            time.sleep(0.3)  # The last job's BLAS threads spin for a while, on the same cores.
            start = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}  # 0 compiles.


def run_python(*arguments: object, cwd: Path | None = None, weigh: bool = False) -> Cost:
    """A fresh process, from its start to its exit.

    With `weigh`, the memory of it and of its children is watched, which slows them a little.
    """
    command, peak = [sys.executable, *map(str, arguments)], 0
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=cwd)
        while weigh and process.poll() is None:
            with suppress(psutil.Error):
                family = [own := psutil.Process(process.pid), *own.children(recursive=True)]
                peak = max(peak, sum(one.memory_info().rss for one in family))
            time.sleep(0.01)
        failed, seconds = process.wait(), time.perf_counter() - start
        if failed:
            log.seek(0)
            raise RuntimeError(log.read())
    return Cost(seconds, peak / 1e9)


def run_command(*arguments: object, **how: Any) -> Cost:
    return run_python("-m", "cestlearn", *arguments, **how)
