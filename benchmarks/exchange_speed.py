"""The time and the accuracy of a simulated Bloch-McConnell map at five B1 levels.

Run `python -m benchmarks.exchange_speed` from the repository's root. The spectra come from the
fitted equations, so this measures the search and its errors. The tests compare them with bmctool.
"""

import argparse
import time
import warnings

import numpy as np
import torch
import yaml

import cestlearn
from benchmarks.timing import describe_machine
from cestlearn.io.pool_files import load_pools
from cestlearn.physics.saturation import Saturation
from references.measured import ROOT

LEVELS_UT, MHZ, NOISE = (0.5, 1.0, 1.5, 2.5, 4.0), 300.0, 0.005
OFFSETS_PPM = np.r_[-50, -20, -10, np.arange(-6, 6.1, 0.25), 10, 20, 50]
TISSUE = {
    "water_t2_s": 0.045,
    "amide_fraction": 0.002,
    "amide_exchange_rate": 100,
    "amide_t2_s": 0.002,
    "guanidine_fraction": 0.001,
    "guanidine_exchange_rate": 900,
    "noe_fraction": 0.012,
    "noe_exchange_rate": 30,
    "noe_t2_s": 0.0005,
    "mt_fraction": 0.1,
    "mt_exchange_rate": 30,
    "mt_t2_s": 1e-5,
    "t1_s": 1.5,
    "relative_b1": 1.0,
}
GAUSSIAN = np.exp(-((np.linspace(-0.49, 0.49, 50) / 0.18) ** 2) / 2).tolist()
SATURATIONS = {
    "continuous": {"pulse_s": 2.0},
    "spin_lock": {"n_pulses": 10, "pulse_s": 0.1, "gap_s": 0.1, "shape": "spin_lock"},
    "gaussian": {"n_pulses": 36, "pulse_s": 0.05, "gap_s": 0.005, "envelope": GAUSSIAN},
}


def simulate(pools: dict, n_voxels: int) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Return each level's images and the truth. A tenth of the voxels have half the amide rate."""
    rng, model = np.random.default_rng(0), load_pools(pools)
    model = model.given(t1_s=1, b1_ut=1, frequency_mhz=MHZ).under(
        model.stated.train or Saturation(2)
    )
    truth = {name: np.full(n_voxels, one.start) for name, one in model.parameters.items()}
    truth |= {name: value * rng.lognormal(0, 0.1, n_voxels) for name, value in TISSUE.items()}
    truth["amide_exchange_rate"][: n_voxels // 10] /= 2
    truth["water_center"] = rng.normal(0, 0.15, n_voxels)
    images = []
    for b1_ut in LEVELS_UT:
        truth["b1_ut"] = np.full(n_voxels, b1_ut)
        rows = torch.tensor(np.stack([truth[name] for name in model.columns], 1)).float()
        z = torch.cat(
            [model.spectrum(r, torch.tensor(OFFSETS_PPM).float()) for r in rows.split(50)]
        )
        signal = np.column_stack([np.ones(n_voxels), z]) + rng.normal(0, NOISE, (n_voxels, 56))
        images.append(1000 * signal.reshape(-1, 10, 1, signal.shape[1]))
    return images, truth


def run(kind: str, n_voxels: int) -> None:
    """Fit one map, and print its time and how its estimates compare with the truth."""
    pools = yaml.safe_load((ROOT / "examples/bloch_brain.yaml").read_text())
    pools["saturation"] = SATURATIONS[kind] | {"b1_is": "peak"}
    images, truth = simulate(pools, n_voxels)
    fields = {"t1_map": "t1_s", "b1_map": "relative_b1", "b0_map": "water_center"}
    wall, cpu = time.perf_counter(), time.process_time()
    maps = cestlearn.fit_scan(
        images,
        np.r_[-300, OFFSETS_PPM],
        pools=pools,
        b1_ut=LEVELS_UT,
        frequency_mhz=MHZ,
        mask=np.ones(images[0].shape[:3]),
        motion_correction=False,
        **{option: truth[name].reshape(-1, 10, 1) for option, name in fields.items()},
    )
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(
        f"{kind}, {n_voxels} voxels: {wall:.1f} s ({cpu:.1f} s of CPU), "
        f"{(maps['status'] != 0).sum()} failed, residual {np.nanmedian(maps['residual']):.4f}"
    )
    table = maps.regions().set_index("map")
    for name in (name for name in TISSUE if name.endswith(("fraction", "rate"))):
        error = (maps[name].ravel() - truth[name]) / maps[f"{name}_se"].ravel()
        known = error[np.isfinite(error)]
        covered = f"{(abs(known) < 2).mean():.0%}" if len(known) else "none"
        print(
            f"  {name}: determined in {len(known) / n_voxels:.0%}, {covered} within two errors; "
            f"region {table.estimate[name]:.3g} for a true mean of {truth[name].mean():.3g}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--saturation", choices=SATURATIONS, default="continuous")
    parser.add_argument("--voxels", type=int, default=5000, help="a multiple of 10")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cestlearn.CestWarning)
    print(describe_machine())
    run(arguments.saturation, arguments.voxels)
