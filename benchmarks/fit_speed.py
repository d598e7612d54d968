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
    start = time.perf_counter()
    costs = scipy_costs(z, offsets, PRESETS["five_pool_7t"])
    scipy_s = time.perf_counter() - start
    print(f"SciPy {scipy.__version__}, one process: {len(z) / scipy_s:,.0f} voxels/s")

    runs = [("numba", "cpu", torch.float32)]
    runs += [("torch", "cpu", dtype) for dtype in (torch.float32, torch.float64)]
    runs += [("torch", "cuda", torch.float32)] * torch.cuda.is_available()
    for backend, device, dtype in runs:
        data, seconds = torch.tensor(z, dtype=dtype, device=device), []
        for _ in range(REPEATS + 1):
            start = time.perf_counter()
            fit = fit_spectra(data, offsets, backend=backend)
            fit.parameters.cpu()  # Waits for a GPU.
            seconds.append(time.perf_counter() - start)
        median = statistics.median(seconds[1:])  # The first run compiles or loads the kernel.
        print(
            f"{backend}, {device}, {dtype}: {len(z) / median:,.0f} voxels/s, "
            f"{scipy_s / median:.0f}x SciPy, {share_as_good(fit, z, offsets, costs):.1%} of voxels "
            "within 1% of its cost or below"
        )


if __name__ == "__main__":
    main()
