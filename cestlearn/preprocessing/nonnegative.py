"""Least squares with amounts that cannot be negative. This module needs no torch."""

from importlib import import_module
from typing import Any

from cestlearn.core.second_process import in_second_process


def nonnegative_amounts(system: Any, target: Any) -> Any:
    """Return the amounts (n,) of the columns of `system` (m, n) that come nearest to `target`."""
    return in_second_process(_solve, system, target)()


def get_ready_to_solve() -> None:
    """Import the solver, which takes a hundred times as long as one call."""
    import_module("scipy.optimize")


def _solve(system: Any, target: Any) -> Any:
    return import_module("scipy.optimize").nnls(system, target, maxiter=10_000)[0]
