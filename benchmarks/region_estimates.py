"""The bias of a region's amide estimate, and the calibration of its error, on simulated scans.

python -m benchmarks.region_estimates
"""

import warnings
from dataclasses import replace

import numpy as np
import torch

import cestlearn
from references.regions import Case

CASES = {
    "absent": Case(0),
    "0.020": Case(0.02),
    "0.003": Case(0.003),
    "absent, B0 to 0.3 ppm": Case(0, b0_ppm=0.3),
    "0.020, B0 to 0.3 ppm": Case(0.02, b0_ppm=0.3),
    "absent, 30% fluid": Case(0, fluid_share=0.3),
    "0.020, 30% fluid": Case(0.02, fluid_share=0.3),
    "0.020, smoothed noise": Case(0.02, smoothing=1),
    "absent, 25 voxels": Case(0, (5, 5)),
    "0.020, 25 voxels": Case(0.02, (5, 5)),
    "0.020, 4 voxels": Case(0.02, (2, 2)),
    "absent, 1 voxel": Case(0, (1, 1)),
    "0.020, 1 voxel": Case(0.02, (1, 1)),
}


def measure(case: Case, n_seeds: int) -> str:
    """Fit the case with each seed's noise, and return its cells of the table."""
    rows, loaded = [], cestlearn.load_scan(**case.scan(0)).time_points[0]
    for seed in range(n_seeds):
        # Loading looks for motion, which would take most of the time.
        images, m0 = (
            torch.tensor(case.scan(seed)[k]).float().view(600, -1) for k in ("images", "m0")
        )
        scan = replace(loaded, series=(replace(loaded.series[0], signal=images, m0=m0),))
        maps = cestlearn.fit_scan(scan, pools="five_pool_7t")
        own = (row for row in maps.time_points[0].region_summaries if row.region == "label_1")
        row = next(row for row in own if row.map == "amide_amplitude")
        rows.append((row.mean, row.estimate, row.estimate_se, row.detected == "yes"))
    means, estimates, se, detected = np.array(rows).T
    errors = estimates - case.truth
    return (
        f"{means.mean() - case.truth:+.4f} | {errors.mean():+.4f} | {np.abs(errors).max():.4f} | "
        f"{errors.std(ddof=1):.4f} | {np.sqrt(np.mean(se**2)):.4f} | "
        f"{np.mean(np.abs(errors) < 1.96 * se):.0%} | {detected.mean():.0%}"
    )


def main() -> None:
    """Print the table of docs/regions.md."""
    warnings.simplefilter("ignore", cestlearn.CestWarning)
    print(
        "| amide | seeds | bias of mean | bias of estimate | worst | SD | se | covered | detected |"
    )
    for name, case in CASES.items():
        n_seeds = 100 if name in ("absent", "0.020") else 25
        print(f"| {name} | {n_seeds} | {measure(case, n_seeds)} |", flush=True)


if __name__ == "__main__":
    main()
