"""Every method, and gradients, in multiples of the plain fit's time.

Run `python -m benchmarks.kale_speed` from the repository's root, on an otherwise idle machine.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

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

Jobs = dict[str, Callable[[], object]]
PLAIN, GRADIENT = "voxelwise", "forward and backward"
GOALS = {GRADIENT: 10, "kale": 1, "robust": 2.5}


def gradient(z: Tensor, offsets_ppm: Tensor) -> Tensor:
    z = z.detach().requires_grad_()
    return torch.autograd.grad(fit_spectra(z, offsets_ppm)["amide_amplitude"].nansum(), z)[0].cpu()


def jobs_on(z: Tensor, offsets_ppm: Tensor, mask: Tensor) -> Jobs:
    fit = partial(fit_spectra, z, offsets_ppm, mask=mask)
    # `cpu` waits for a GPU.
    jobs: Jobs = {m: lambda m=m: fit(method=m).parameters.cpu() for m in FIT_METHODS}
    return jobs | {GRADIENT: partial(gradient, z, offsets_ppm)}


def print_ratios(seconds: dict[str, float]) -> None:
    for name, taken in seconds.items():
        goal = f" (goal: {GOALS[name]})" if name in GOALS else ""
        print(f"  {name}: {taken:.3f} s, {taken / seconds[PLAIN]:.2f}x the plain fit{goal}")


def measured_slice() -> None:
    (z, offsets), mask = measured.human_spectra(), torch.tensor(measured.human_mask())
    single, double, offsets_ppm = torch.tensor(z).float(), torch.tensor(z), torch.tensor(offsets)
    jobs, sample = jobs_on(single, offsets_ppm, mask), z[::40]
    jobs[f"{GRADIENT} in float64"] = partial(gradient, double, offsets_ppm)
    jobs["scipy"] = partial(scipy_costs, sample, offsets, PRESETS["five_pool_7t"])
    seconds = median_seconds(jobs, turns=3)
    speed_up = seconds.pop("scipy") / len(sample) * len(z) / seconds[PLAIN]
    print(f"human_7t, {len(z):,} voxels. The plain fit is {speed_up:.0f}x one process of SciPy.")
    print_ratios(seconds)


def large_volume() -> None:
    scan, truth = simulate_subject("a", np.random.default_rng(0), shape=(96, 120, 12), noise=0.005)
    level = normalise(scan.series[0])
    z = apply_shift(level.z, level.offsets_ppm, truth.b0_shift_ppm)
    devices = ["cpu", *["cuda"] * torch.cuda.is_available()]
    for on_device in (z.to(device) for device in devices):
        jobs = jobs_on(on_device, level.offsets_ppm, scan.grid.mask)
        split = load_backend("auto", on_device.device).split_groups
        jobs["clustering alone"] = partial(
            build_hierarchy, on_device, 96 * 120, Clustering(), split
        )
        jobs["tenth"] = partial(gradient, on_device[::10], level.offsets_ppm)
        seconds = median_seconds(jobs, turns=3)
        growth = seconds[GRADIENT] / seconds.pop("tenth")
        print(f"A simulated volume of {len(z):,} voxels, on {on_device.device.type}")
        print_ratios(seconds)
        print(f"  {GRADIENT} takes {growth:.1f}x as long as on a tenth of the voxels (goal: 12)")


if __name__ == "__main__":
    print(describe_machine("scipy"))
    if measured.FOLDER.is_dir():
        measured_slice()
    large_volume()
