"""Every method on the two measured rat brains, with one mask, one pool table and one solver.

Run `python -m benchmarks.measured_rats` from the repository's root.
"""

from functools import partial

import numpy as np

from benchmarks.kale_speed import median_seconds
from cestlearn import FIT_METHODS, fit_spectra
from cestlearn.core.tensors import as_float_tensor
from cestlearn.evaluation.image_quality import coefficient_of_variation, contrast_to_noise
from cestlearn.preprocessing.denoising import denoise_pca
from references import measured


def stroke_rat() -> None:
    images, offsets = measured.stroke_rat()
    print("stroke_rat, amide: CNR, healthy COV, lesion minus healthy")
    for pools in ("five_pool_7t", "five_pool_kale"):
        for time_point in (3, 4):
            z = as_float_tensor(images[..., time_point - 1]).float()
            mask, denoised = z[..., 0] > 0, z.clone()
            denoised[mask] = denoise_pca(z[mask], 11)[0]
            runs = {method: (z, method) for method in FIT_METHODS} | {
                "pca": (denoised, "voxelwise")
            }
            print(f"{pools}, time point {time_point}, {int(mask.sum())} voxels")
            for name, (spectra, method) in runs.items():
                amide = fit_spectra(spectra, offsets, pools, method, mask=mask)["amide_amplitude"]
                lesion, healthy = amide[measured.STROKE], amide[measured.STROKE_MIRROR]
                print(
                    f"  {name}: {contrast_to_noise(lesion, healthy):.2f}, "
                    f"{coefficient_of_variation(healthy):.3f}, "
                    f"{float(lesion.nanmean() - healthy.nanmean()):.4f}"
                )


def kale_rat() -> None:
    z, offsets, mask = measured.kale_rat()
    fit = partial(fit_spectra, z, offsets, "five_pool_kale", mask=mask)
    jobs = {method: partial(fit, method=method) for method in FIT_METHODS}
    jobs["kale, R_S 76 and R_N 13"] = partial(fit, method="kale", r_s=76, r_n=13)
    print(f"kale_rat, five_pool_kale, {len(z)} voxels")
    for name, seconds in median_seconds(jobs, turns=21).items():
        result = jobs[name]()
        clusters = "no" if result.clusters is None else int(result.clusters.max())
        print(
            f"  {name}: {clusters} clusters, R² {float(result.r_squared.mean()):.5f}, "
            f"{np.mean(result.iterations.numpy()):.1f} iterations, {1000 * seconds:.1f} ms"
        )


if __name__ == "__main__":
    if measured.FOLDER.is_dir():
        stroke_rat()
        kale_rat()
    else:
        print(f"There are no measured scans in {measured.FOLDER}. Set CESTLEARN_TEST_DATA.")
