"""Both back ends beside one process of SciPy, on the same spectra with the same preset.

Run `python -m benchmarks.fit_speed` from the repository's root, on an otherwise idle machine.
"""

import platform
import statistics
import time

import numpy as np
import scipy
import torch

from cestlearn import fit_spectra
from cestlearn.fitting.result import Fit
from cestlearn.physics.presets import PRESETS
from cestlearn.preprocessing.normalisation import normalise
from cestlearn.simulation.subjects import simulate_subject
from tests.references import measured
from tests.references.scipy_fit import scipy_costs, share_as_good

REPEATS = 7


def spectra() -> tuple[str, np.ndarray, np.ndarray]:
    if measured.FOLDER.is_dir():
        return "human_7t", *measured.human_spectra()
    scan, _ = simulate_subject("a", np.random.default_rng(0), shape=(64, 80, 2), noise=0.005)
    level = normalise(scan.series[0])
    return "a simulated subject", level.z.double().numpy(), level.offsets_ppm.numpy()


def main() -> None:
    name, z, offsets = spectra()
    print(f"{name}: {len(z)} voxels, {len(offsets)} offsets, five_pool_7t")
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    runs = [("numba", "cpu", torch.float32)]
    runs += [("torch", "cpu", dtype) for dtype in (torch.float32, torch.float64)]
    runs += [("torch", "cuda", torch.float32)] * torch.cuda.is_available()

    def timed_fit(backend: str, device: str, dtype: torch.dtype) -> tuple[Fit, float]:
        data = torch.tensor(z, dtype=dtype, device=device)
        start = time.perf_counter()
        fit = fit_spectra(data, offsets, backend=backend)
        fit.parameters.cpu()  # Waits for a GPU.
        return fit, len(z) / (time.perf_counter() - start)

    fits = {run: timed_fit(*run)[0] for run in runs}  # Also compiles or loads the kernel.
    costs, scipy_rates, rates = np.empty(len(z)), [], {run: [] for run in runs}
    # The solvers take turns, so that a change in the machine's speed hits them all.
    for turn in range(REPEATS):
        part = z[turn::REPEATS]
        start = time.perf_counter()
        costs[turn::REPEATS] = scipy_costs(part, offsets, PRESETS["five_pool_7t"])
        scipy_rates.append(len(part) / (time.perf_counter() - start))
        for run in runs:
            rates[run].append(timed_fit(*run)[1])

    scipy_rate = statistics.median(scipy_rates)
    print(f"SciPy {scipy.__version__}, one process: {scipy_rate:,.0f} voxels/s")
    for run in runs:
        rate, share = statistics.median(rates[run]), share_as_good(fits[run], z, offsets, costs)
        print(
            f"{', '.join(map(str, run))}: {rate:,.0f} voxels/s, {rate / scipy_rate:.0f}x SciPy, "
            f"{share:.1%} of voxels within 1% of its cost or below"
        )


if __name__ == "__main__":
    main()
