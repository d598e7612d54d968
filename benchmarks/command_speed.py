"""`fit` and `predict` from files to maps and report, on a subject of the linear CEST paper's size.

Run `python -m benchmarks.command_speed` from the repository's root, on an otherwise idle machine.
"""

import itertools
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.timing import Cost, describe_machine, run_command, run_python
from cestlearn.io.subjects import read_subjects
from cestlearn.physics.presets import PRESETS
from cestlearn.pipeline.conventional import normalise_scan
from cestlearn.pipeline.loading import read_scan
from cestlearn.preprocessing.b0 import apply_shift, estimate_shift
from cestlearn.settings.scans import Reading
from references.scipy_fit import scipy_costs

SHAPE = (128, 104, 18)
TURNS = 5


def simulate(folder: Path, shape: tuple[int, ...], n_subjects: int = 1) -> Path:
    cohort = ("--n-healthy", n_subjects, "--n-tumour", 0, "--shape", *shape)
    run_command("simulate", *cohort, "--out", folder)
    return folder / "subjects.csv"


def scipy_seconds(table: Path) -> tuple[int, float]:
    """The number of voxels, and the time of one SciPy process for their fits, from a sample."""
    level = normalise_scan(read_scan(read_subjects(table)[0], Reading()), Reading())[0]
    z, offsets = level.z[:: len(level.z) // 500], level.offsets_ppm
    z = apply_shift(z, offsets, estimate_shift(z, offsets))
    z = z[z.isfinite().all(dim=1)].double().numpy()
    start = time.perf_counter()
    scipy_costs(z, offsets.numpy(), PRESETS["five_pool_7t"])
    return len(level.z), (time.perf_counter() - start) / len(z) * len(level.z)


def main(folder: Path) -> None:
    print(describe_machine("scipy"))
    table, small = simulate(folder / "subject", SHAPE), simulate(folder / "study", (32, 40, 4), 2)
    run_command("train", "data=study", f"data.table={small}", "cache=null", f"out={folder}/model")
    scan = ("--table", table, "--out")
    # Each turn gets a new folder, since a repeated command would skip the finished subject.
    outs = (folder / f"maps_{number}" for number in itertools.count())
    jobs = {
        "import torch": partial(run_python, "-c", "import torch"),
        "fit": lambda: run_command("fit", *scan, next(outs)),
        "predict": lambda: run_command("predict", folder / "model", *scan, next(outs)),
    }
    turns = [[job() for job in jobs.values()] for _ in range(1 + TURNS)][1:]  # The first compiles.
    n_voxels, peer = scipy_seconds(table)
    print(f"A simulated subject {SHAPE} of {n_voxels:,} voxels. SciPy's fit alone: {peer:.0f} s")
    for name, costs in zip(jobs, zip(*turns, strict=True), strict=True):
        seconds, peaks = zip(*costs, strict=True)
        cost = Cost(statistics.median(seconds), max(peaks))
        print(
            f"{name}: {cost.seconds:.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), "
            f"{cost.peak_gb:.2f} GB, 1/{peer / cost.seconds:.0f} of SciPy's time"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
