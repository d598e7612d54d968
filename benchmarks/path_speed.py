"""Least squares beside NumPy and scikit-learn, and the rowLASSO path beside two single solves.

Run `python -m benchmarks.path_speed` from the repository's root, on an otherwise idle machine.
"""

import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import skglm
import torch
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from benchmarks.timing import describe_machine, median_seconds
from cestlearn import selection_path
from cestlearn.cli.composition import compose_jobs
from cestlearn.core.map_names import headline_names
from cestlearn.experiments.study import study_of
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.rowlasso import RowLassoProblem
from cestlearn.settings.experiments import Train

N_VOXELS = 300_000
RELATIVE_LAMBDA = 0.01


def write_data(folder: Path) -> None:
    """Save simulated 7 T subjects with their five selection targets, in float32."""
    ((_, settings, _),) = compose_jobs("train", Train, ["data.n_healthy=11", "data.n_tumour=0"])
    study = study_of(settings)
    pairs = zip(*(subject.pairs() for subject in study.subjects), strict=True)
    x, y = (torch.cat(parts)[:N_VOXELS].numpy() for parts in pairs)
    names = study.card.target_names
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y[:, [names.index(name) for name in headline_names(names)]])


def memory_ratio(folder: Path) -> float:
    """Return how far loading the input and computing the path raise the peak, in input sizes."""

    def peak_bytes() -> int:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    before = peak_bytes()
    x, y = np.load(folder / "x.npy"), np.load(folder / "y.npy")
    dict(selection_path(x, y))
    return (peak_bytes() - before) / (x.nbytes + y.nbytes)


def compare_least_squares(x: np.ndarray, y: np.ndarray) -> None:
    """Print the time and the agreement of least squares here, in NumPy and in scikit-learn."""
    # The peers get their data in float64, untimed. In float32 their predictions are off.
    inputs, targets = x.astype(float), y.astype(float)
    design = np.column_stack([inputs, np.ones(len(x))])
    jobs = {
        "ours": lambda: fit_least_squares(Moments.of(x, y)),
        "numpy.linalg.pinv": lambda: np.linalg.pinv(design) @ targets,
        "scikit-learn": lambda: linear_model.LinearRegression().fit(inputs, targets),
    }
    ours, by_pinv, regression = (job() for job in jobs.values())
    predicted = ours.predict(inputs).numpy()
    others = {"numpy.linalg.pinv": design @ by_pinv, "scikit-learn": regression.predict(inputs)}
    seconds = median_seconds(jobs, turns=5)
    print(f"Least squares: {seconds['ours']:.3f} s")
    for name, other in others.items():
        difference = (np.abs(predicted - other) / targets.std(axis=0)).max()
        print(
            f"  {name}: {seconds[name]:.2f} s, {seconds[name] / seconds['ours']:.0f}x as long; "
            f"predictions differ by up to {difference:.0e} of a target's spread"
        )


def compare_selection(x: np.ndarray, y: np.ndarray) -> None:
    """Print the time and the optimality of the whole path, and of two peers' single solves."""
    # The peers get standardised data in their own layout, and that is not timed.
    inputs, targets = (np.asfortranarray(scale(values.astype(float))) for values in (x, y))
    moments = (torch.tensor(a.T @ inputs / len(x)) for a in (inputs, targets))
    problem = RowLassoProblem(*moments)
    alpha = RELATIVE_LAMBDA * problem.max_penalty
    peers = {
        "scikit-learn": linear_model.MultiTaskLasso(alpha, fit_intercept=False),
        "skglm": skglm.MultiTaskLasso(alpha, fit_intercept=False),
    }
    jobs = {m: lambda m=m: dict(selection_path(x, y, m)) for m in ("rowlasso", "exchange")}
    seconds = median_seconds(jobs, turns=7)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The violation below says how far.
        for name, peer in peers.items():  # They take too long for several turns.
            peer.fit(np.asfortranarray(inputs[:500]), np.asfortranarray(targets[:500]))  # Compiles.
            start = time.perf_counter()
            peer.fit(inputs, targets)
            seconds[name] = time.perf_counter() - start

    path = selection_path(x, y)
    worst = max(path.certificate(size).violation for size in path)
    for name, peer in peers.items():
        violation = problem.violation(torch.tensor(peer.coef_), alpha)
        print(f"{name}, one solve: {seconds[name]:.1f} s, optimal to {violation:.1g} of λ")
    for method in jobs:
        ratios = ", ".join(f"1/{seconds[name] / seconds[method]:.0f} of {name}" for name in peers)
        print(f"{method}, {len(path)} sizes: {seconds[method]:.2f} s, {ratios}")
    print(f"The path is optimal to {worst:.1g} of λ")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A peak never falls, so each of these gets a fresh process.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
            processes.submit(write_data, folder).result()
            ratio = processes.submit(memory_ratio, folder).result()
        x, y = np.load(folder / "x.npy"), np.load(folder / "y.npy")
    print(describe_machine("scikit-learn", "skglm"))
    print(f"Simulated inputs {x.shape} and targets {y.shape}")
    print(f"Peak memory, with the input: {ratio:.2f} times the input's size")
    compare_least_squares(x, y)
    compare_selection(x, y)
