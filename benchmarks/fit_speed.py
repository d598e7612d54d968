"""Both back ends beside SciPy and lmfit, on the same spectra with the same starts and bounds.

Run `python -m benchmarks.fit_speed` from the repository's root, on an otherwise idle machine.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import lmfit
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.timing import describe_machine, median_seconds
from cestlearn import fit_spectra
from cestlearn.fitting.result import Fit
from cestlearn.physics.presets import PRESETS
from cestlearn.preprocessing.normalisation import normalise
from cestlearn.simulation.subjects import simulate_subject
from references import measured
from references.scipy_fit import lorentzians, scipy_costs, share_as_good, slopes

TABLE = PRESETS["five_pool_7t"]
N_VOXELS = 100_000
NOISE = 0.002
N_TIMED, N_CHECKED = 500, 5000
"""The peers fit the first voxels only. All are in a random order."""


def spectra(n_voxels: int) -> tuple[str, np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    if measured.FOLDER.is_dir():
        name, (z, offsets) = "human_7t", measured.human_spectra()
    else:
        scan, _ = simulate_subject("a", random, shape=(64, 80, 2), noise=0.005)
        level = normalise(scan.series[0])
        name, z, offsets = "A simulated subject", level.z.numpy(), level.offsets_ppm.numpy()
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


def kernel_operations(fit: Fit, n_offsets: int) -> float:
    """Additions and multiplications in the Jacobian, its lower Gram triangle and the solve."""
    n = len(TABLE.parameters)
    jacobian, gram = 13 * len(TABLE.pools) * n_offsets, (n * (n + 1) + n + 1) * n_offsets
    return float((fit.iterations + 1).sum()) * (jacobian + gram + n**3 / 3 + 3 * n**2)


def main() -> None:
    name, z, offsets = spectra(N_VOXELS)
    print(describe_machine("scipy", "lmfit"))
    print(f"{name}, tiled to {len(z):,} voxels of {len(offsets)} offsets, with noise of {NOISE}")

    def our_fit(data: torch.Tensor, backend: str) -> Fit:
        fit = fit_spectra(data, offsets, backend=backend)
        fit.parameters.cpu()  # Waits for a GPU.
        return fit

    single = torch.tensor(z, dtype=torch.float32)
    ours = {backend: partial(our_fit, single, backend) for backend in ("numba", "torch")}
    if torch.cuda.is_available():
        ours["torch on the GPU"] = partial(our_fit, single.cuda(), "torch")
    n_cores, matrix = torch.get_num_threads(), np.ones((3000, 3000), np.float32)
    by_scipy = partial(scipy_costs, offsets_ppm=offsets, table=TABLE)
    with ProcessPoolExecutor(n_cores, get_context("spawn"), threadpool_limits, (1,)) as processes:

        def on_all_cores(rows: np.ndarray) -> np.ndarray:
            return np.concatenate(list(processes.map(by_scipy, np.array_split(rows, 20 * n_cores))))

        costs = on_all_cores(z[:N_CHECKED])
        peers = {
            "SciPy, one process": partial(by_scipy, z[:N_TIMED]),
            f"SciPy, {n_cores} processes": partial(on_all_cores, z[:N_TIMED]),
            "lmfit, one process": partial(lmfit_costs, z[:N_TIMED], offsets),
        }
        seconds = median_seconds(peers | ours | {"matmul": lambda: matrix @ matrix}, turns=5)

    fits = {name: job() for name, job in ours.items()}
    shares = {
        name: np.mean(job() <= 1.01 * costs[:N_TIMED]) for name, job in list(peers.items())[2:]
    }
    shares |= {
        name: share_as_good(fit, z[:N_CHECKED], offsets, costs) for name, fit in fits.items()
    }
    rates = {
        name: (N_TIMED if name in peers else N_VOXELS) / seconds[name] for name in peers | ours
    }
    for name, rate in rates.items():
        ratios = "; ".join(f"{rate / rates[peer]:,.1f}x {peer}" for peer in peers if peer != name)
        quality = (
            f"; {shares[name]:.1%} within 1% of SciPy's cost or below" if name in shares else ""
        )
        print(f"{name}: {rate:,.0f} voxels/s; {ratios}{quality}")
    kernel_rate = kernel_operations(fits["numba"], len(offsets)) / seconds["numba"]
    matmul_rate = 2 * len(matrix) ** 3 / seconds["matmul"]
    print(
        f"numba: {fits['numba'].iterations.float().mean():.1f} iterations a voxel, "
        f"{kernel_rate / 1e9:.0f} GFLOP/s, {kernel_rate / matmul_rate:.0%} of NumPy's float32 "
        f"matrix product at {matmul_rate / 1e9:.0f} GFLOP/s"
    )


if __name__ == "__main__":
    main()
