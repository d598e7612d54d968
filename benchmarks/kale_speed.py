"""Every method beside one process of SciPy, and KALE's clustering beside the fits of a volume.

Run `python -m benchmarks.kale_speed` from the repository's root, on an otherwise idle machine.
"""

from functools import partial

import numpy as np
import torch

from benchmarks.timing import describe_machine, median_seconds
from cestlearn import fit_spectra
from cestlearn.fitting.fitter import load_backend
from cestlearn.fitting.methods.clustering import build_hierarchy
from cestlearn.physics.presets import PRESETS
from cestlearn.preprocessing.b0 import apply_shift
from cestlearn.preprocessing.normalisation import normalise
from cestlearn.settings.fit_methods import FIT_METHODS, Clustering
from cestlearn.simulation.subjects import simulate_subject
from references import measured
from references.scipy_fit import scipy_costs


def against_scipy() -> None:
    z, offsets = measured.human_spectra()
    fit = partial(fit_spectra, z.astype("f4"), offsets, mask=measured.human_mask())
    jobs = {method: partial(fit, method=method) for method in FIT_METHODS}
    sample = z[::10]
    jobs["scipy"] = partial(scipy_costs, sample, offsets, PRESETS["five_pool_7t"])
    seconds = median_seconds(jobs, turns=7)
    scipy_rate = len(sample) / seconds.pop("scipy")
    print(f"human_7t, {len(z)} voxels. SciPy, one process: {scipy_rate:.0f} voxels/s")
    for method, taken in seconds.items():
        print(f"  {method}: {taken:.3f} s, {len(z) / taken / scipy_rate:.0f}x SciPy")


def large_volume() -> None:
    scan, truth = simulate_subject("a", np.random.default_rng(0), shape=(128, 160, 28), noise=0.005)
    level = normalise(scan.series[0])
    z = apply_shift(level.z, level.offsets_ppm, truth.b0_shift_ppm)
    devices = ["cpu", *["cuda"] * torch.cuda.is_available()]
    for on_device in (z.to(device) for device in devices):
        split = load_backend("auto", on_device.device).split_groups
        fit = partial(fit_spectra, on_device, level.offsets_ppm, mask=scan.grid.mask)
        # `cpu` waits for a GPU.
        jobs = {m: lambda m=m, fit=fit: fit(method=m).parameters.cpu() for m in FIT_METHODS}
        jobs["clustering alone"] = partial(
            build_hierarchy, on_device, 128 * 160, Clustering(), split
        )
        print(f"A simulated volume of {len(z):,} voxels, on {on_device.device.type}")
        for name, taken in median_seconds(jobs, turns=5).items():
            print(f"  {name}: {taken:.2f} s")


if __name__ == "__main__":
    print(describe_machine("scipy"))
    if measured.FOLDER.is_dir():
        against_scipy()
    large_volume()
