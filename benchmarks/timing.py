"""What all benchmarks measure with."""

import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import torch
from llvmlite.binding import get_host_cpu_name

# A child's peak starts at its parent's, so a small process stands between this one and the command.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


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


def run_python(*arguments: object) -> Cost:
    """A fresh process, from its start to its exit."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return Cost(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9)


def run_command(*arguments: object) -> Cost:
    return run_python("-m", "cestlearn", *arguments)
