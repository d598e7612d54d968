"""Both back ends beside SciPy and lmfit, on the same spectra with the same starts and bounds.

Run `python -m benchmarks.fit_speed` from the repository's root, on an otherwise idle machine.
Our figures are those of a user's first large call: a fresh process, NumPy float64, and the whole
of `fit_spectra` with its checks. Only a fit of a few voxels comes before it, to load the kernels.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import lmfit
import numpy as np
import torch
from scipy.interpolate import CubicSpline
from threadpoolctl import threadpool_limits

from benchmarks.timing import describe_machine
from cestlearn import fit_spectra
from cestlearn.physics.presets import PRESETS
from cestlearn.preprocessing.normalisation import normalise
from cestlearn.simulation.subjects import simulate_subject
from references import measured
from references.scipy_fit import lorentzians, scipy_costs, share_as_good, slopes

TABLE = PRESETS["five_pool_7t"]
N_VOXELS = 100_000
NOISE = 0.002
N_OFFSETS = 91
N_TIMED, N_CHECKED = 300, 2000
"""The peers fit the first voxels only. All are in a random order."""

FIRST_CALL = """
import json, sys, time
import numpy, torch
from cestlearn import fit_spectra

path, backend, device = sys.argv[1:]
z, offsets = numpy.load(path).values()
seconds = {}

def timed(name, job):
    start = time.perf_counter()
    result = job()
    if device == "cuda":
        torch.cuda.synchronize()
    seconds[name] = time.perf_counter() - start
    return result

def fit(rows):
    rows = rows if device == "cpu" else torch.tensor(rows, device=device)
    return fit_spectra(rows, offsets, backend=backend)

timed("loading", lambda: fit(z[:9])).standard_errors
large = timed("fit", lambda: fit(z))
timed("errors", lambda: large.standard_errors)
print(json.dumps(seconds))
"""


def spectra(n_voxels: int, n_offsets: int | None = None) -> tuple[str, np.ndarray, np.ndarray]:
    """With `n_offsets`, a spline gives that many: the far ones, and even steps within 6 ppm."""
    random = np.random.default_rng(0)
    if measured.FOLDER.is_dir():
        name, (z, offsets) = "human_7t", measured.human_spectra()
    else:
        scan, _ = simulate_subject("a", random, shape=(64, 80, 2), noise=0.005)
        level = normalise(scan.series[0])
        name, z, offsets = "A simulated subject", level.z.numpy(), level.offsets_ppm.numpy()
    if n_offsets:
        far = offsets[np.abs(offsets) > 6]
        dense = np.sort(np.concatenate([far, np.linspace(-6, 6, n_offsets - len(far))]))
        z, offsets = CubicSpline(offsets, z, axis=1)(dense), dense
    tiled = z[random.permutation(n_voxels) % len(z)]
    return name, tiled + random.normal(0, NOISE, tiled.shape), offsets


def lmfit_costs(z: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Not its default method, which never moves a parameter that starts on a bound."""
    start = lmfit.Parameters()
    for name, entry in TABLE.parameters.items():
        start.add(name, entry.start, min=entry.lower, max=entry.upper)

    def values(parameters: lmfit.Parameters) -> np.ndarray:
        return np.array([parameter.value for parameter in parameters.values()])

    def cost(spectrum: np.ndarray) -> float:
        return lmfit.minimize(
            lambda parameters: lorentzians(values(parameters), offsets) - spectrum,
            start,
            method="least_squares",
            Dfun=lambda parameters, **_: slopes(values(parameters), offsets),
            calc_covar=False,
        ).chisqr

    with np.errstate(invalid="ignore"):  # Its standard errors, which are not used.
        return np.array([cost(spectrum) for spectrum in z])


def first_call(path: Path, backend: str, device: str) -> dict[str, float]:
    """Run `FIRST_CALL` in a fresh process on the stored spectra, and return its seconds."""
    command = [sys.executable, "-c", FIRST_CALL, str(path), backend, device]
    return json.loads(subprocess.check_output(command))


def rate_of(job: Callable[[np.ndarray], object], z: np.ndarray) -> float:
    start = time.perf_counter()
    job(z)
    return len(z) / (time.perf_counter() - start)


def main() -> None:
    name, z, offsets = spectra(N_VOXELS, N_OFFSETS)
    print(describe_machine("scipy", "lmfit"))
    print(f"{name}, splined to {N_OFFSETS} offsets, tiled to {len(z):,} voxels, noise of {NOISE}")
    by_scipy = partial(scipy_costs, offsets_ppm=offsets, table=TABLE)
    n_cores = torch.get_num_threads()
    with ProcessPoolExecutor(n_cores, get_context("spawn"), threadpool_limits, (1,)) as processes:
        list(processes.map(by_scipy, [z[:20]] * n_cores))  # Starts them.
        start = time.perf_counter()
        parts = processes.map(by_scipy, np.array_split(z[:N_CHECKED], 20 * n_cores))
        costs = np.concatenate(list(parts))
        on_all_cores = N_CHECKED / (time.perf_counter() - start)
    by_lmfit = partial(lmfit_costs, offsets=offsets)
    by_lmfit(z[:1])
    lmfit_rate = rate_of(by_lmfit, z[: N_TIMED // 2])

    ours = {"numba": ("numba", "cpu", 3), "torch": ("torch", "cpu", 1)}
    if torch.cuda.is_available():
        ours["torch on the GPU"] = ("torch", "cuda", 3)
    fit_spectra(z[:9], offsets).standard_errors  # noqa: B018  # Compiles, if need be.
    runs, scipy_rates = {name: [] for name in ours}, []
    with TemporaryDirectory() as folder, threadpool_limits(1):
        np.savez(path := Path(folder) / "spectra.npz", z=z, offsets=offsets)
        for name, (backend, device, turns) in ours.items():
            for _ in range(turns):  # In turns, so that a change in the machine's speed hits both.
                scipy_rates.append(rate_of(by_scipy, z[:N_TIMED]))
                runs[name].append(first_call(path, backend, device))

    scipy_rate = statistics.median(scipy_rates)
    print(
        f"SciPy: {scipy_rate:,.0f} voxels/s in one process, and {on_all_cores:,.0f} in {n_cores}; "
        f"lmfit: {lmfit_rate:,.0f} in one"
    )
    for name, (backend, device, _) in ours.items():
        seconds = {key: statistics.median(run[key] for run in runs[name]) for key in runs[name][0]}
        rate = N_VOXELS / seconds["fit"]
        fit = fit_spectra(torch.tensor(z[:N_CHECKED], device=device), offsets, backend=backend)
        print(
            f"{name}: {rate:,.0f} voxels/s in the first large call, {rate / scipy_rate:,.0f}x one "
            f"SciPy process, {rate / on_all_cores:,.0f}x {n_cores}, "
            f"{rate / lmfit_rate:,.0f}x lmfit\n"
            f"  {share_as_good(fit, z[:N_CHECKED], offsets, costs):.1%} within 1% of SciPy's cost "
            f"or below, in {fit.iterations.float().mean():.1f} iterations a voxel\n"
            f"  with standard errors: {1 + seconds['errors'] / seconds['fit']:.2f}x the plain fit\n"
            f"  loading the back end, in the fit of a few voxels: {seconds['loading']:.2f} s"
        )


if __name__ == "__main__":
    main()
