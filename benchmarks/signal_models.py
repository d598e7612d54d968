"""Formulas beside SciPy, and PLOF against simulated truth and against its authors' maps.

Run `python -m benchmarks.signal_models` from the repository's root, on an otherwise idle machine.
SciPy gets the same model in NumPy with the same starts and bounds. Neither is given a Jacobian.
"""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import cestlearn
from benchmarks.fit_speed import spectra
from benchmarks.timing import describe_machine, median_seconds
from cestlearn.io.pool_files import load_pools
from cestlearn.simulation.tissues import TISSUES, TISSUES_3T
from references import measured
from references import signal_models as oracle

N_VOXELS, N_BY_SCIPY = 20_000, 100
SCAN = {"b1_ut": 0.9, "t1_s": 1.6, "saturation_s": 4, "frequency_mhz": 297}


def speed() -> None:
    source, z, offsets = spectra(N_VOXELS)
    print(f"{source}, tiled to {len(z):,} voxels of {len(offsets)} offsets")
    shapes = {"water": "lorentzian", "amide": "lorentzian", "noe": "lorentzian"}
    shapes |= {"mt": "super_lorentzian", "amine": "lorentzian"}
    lines = partial(oracle.lines, shapes=shapes, semisolid=oracle.super_lorentzian_spline())
    semisolid = {"preset": "five_pool_7t", "pools": {"mt": {"shape": "super_lorentzian"}}}
    for name, pools, formula in (
        ("PLOF", "plof_brain", oracle.plof),
        ("a user's formula", oracle.SteadyState, oracle.steady_state),
        ("five pools with a super-Lorentzian", semisolid, lines),
    ):
        model = load_pools(pools)
        known, single = {key: SCAN[key] for key in model.needs}, torch.tensor(z).float()
        results = {}

        def by_scipy(model=model, formula=formula, known=known, results=results):
            fits = (oracle.scipy_fit(formula, model, one, offsets, known) for one in z[:N_BY_SCIPY])
            results["SciPy"] = np.array([cost for _, cost in fits])

        def ours(backend, model=model, known=known, single=single, results=results):
            fit = cestlearn.fit_spectra(single, offsets, model, backend=backend, **known)
            results[backend] = fit, fit["amide_amplitude"]

        jobs = {backend: partial(ours, backend) for backend in ("numba", "torch")}
        seconds = median_seconds({"SciPy": by_scipy} | jobs, turns=3)
        peer, n_used = N_BY_SCIPY / seconds["SciPy"], sum(map(model.fits_offset, offsets))
        print(f"{name}: one SciPy process fits {peer:,.0f} voxels/s")
        for backend in jobs:
            costs = n_used * results[backend][0].residual[:N_BY_SCIPY].numpy() ** 2
            share, rate = np.mean(costs <= 1.01 * results["SciPy"]), len(z) / seconds[backend]
            print(
                f"  {backend}: {rate:,.0f} voxels/s, {rate / peer:,.0f}x; {share:.0%} within 1% of "
                "SciPy's cost or below"
            )


def simulated() -> None:
    print("plof_brain in simulated grey matter at 0.8 µT, as a share of the true ΔZ")
    x = torch.arange(81, dtype=torch.float64) / 10
    for tesla, tissues in ((3, TISSUES_3T), (7, TISSUES), (9.4, TISSUES)):
        tissue, mhz, shares = tissues["grey_matter"], 42.577 * tesla, []
        z = cestlearn.saturate(tissue, x, 0.8, 2, mhz)
        scan = {"b1_ut": 0.8, "t1_s": tissue.t1_s, "saturation_s": 2, "frequency_mhz": mhz}
        fit = cestlearn.fit_spectra(z, x, "plof_brain", **scan)
        for pool, index in (("amide", 35), ("guanidine", 20)):
            rest = replace(tissue, pools={k: v for k, v in tissue.pools.items() if k != pool})
            true = (cestlearn.saturate(rest, x, 0.8, 2, mhz) - z)[index]
            shares.append(f"{pool} {fit[f'{pool}_amplitude'] / true:.0%}")
        print(f"  {tesla} T: {', '.join(shares)}")


def mouse() -> None:
    print("stroke_mouse_3t: the correlation with the authors' maps (the ratio of the medians)")
    images, offsets, theirs, mask = oracle.stroke_mouse()

    def score(label, maps, rows):
        cells = []
        for pool, reference in theirs.items():
            ours = np.asarray(maps[f"{pool}_amplitude"]).squeeze()[rows]
            r, ratio = (
                np.corrcoef(ours, reference[mask])[0, 1],
                np.median(ours) / np.median(reference[mask]),
            )
            cells.append(f"{pool} {r:.3f} ({ratio:.2f})")
        print(f"  {label}: {', '.join(cells)}")

    prepared = oracle.authors_spectra(images, offsets, mask)
    for label, pools in (("settings", oracle.AUTHORS_PLOF), ("plof_brain", "plof_brain")):
        fit = cestlearn.fit_spectra(*prepared, pools, **oracle.MOUSE_SCAN)
        score(f"the authors' steps and {label}", fit, ...)
    for motion, method in ((False, "voxelwise"), (False, "robust"), (True, "voxelwise")):
        options = {"mask": mask[..., None], "motion_correction": motion, "method": method}
        maps = cestlearn.fit_scan(
            images[:, :, None], offsets, pools="plof_brain", **options | oracle.MOUSE_SCAN
        )
        score(f"our steps, {method}, motion correction {'on' if motion else 'off'}", maps, mask)


def main() -> None:
    warnings.simplefilter("ignore", cestlearn.CestWarning)
    print(describe_machine("scipy"))
    speed()
    simulated()
    if measured.FOLDER.is_dir():
        mouse()


if __name__ == "__main__":
    main()
