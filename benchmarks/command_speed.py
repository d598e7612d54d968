"""`fit` and `predict` from files to maps and report, on a subject of the linear CEST paper's size.

Run `python -m benchmarks.command_speed` from the repository's root, on an otherwise idle machine.
As its argument it takes the checkout of another version, which then runs in turns with this one.
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import describe_machine, run_command, run_python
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


def main(folder: Path, checkouts: list[Path]) -> None:
    print(describe_machine("scipy"))
    table, small = simulate(folder / "subject", SHAPE), simulate(folder / "study", (32, 40, 4), 2)
    # The last checkout trains, as a later version opens an earlier one's model.
    study = ("data=study", f"data.table={small}", "cache=null", f"out={folder}/model")
    run_command("train", *study, cwd=checkouts[-1])
    # Each turn gets a new folder, since a repeated command would skip the finished subject.
    outs = (folder / f"maps_{number}" for number in itertools.count())
    n_voxels, peer = scipy_seconds(table)
    print(f"A simulated subject {SHAPE} of {n_voxels:,} voxels. SciPy's fit alone: {peer:.0f} s")
    print(f"import torch: {min(run_python('-c', 'import torch').seconds for _ in range(3)):.1f} s")
    for command in (["fit"], ["predict", folder / "model"]):
        turns = [
            [
                run_command(
                    *command, "--table", table, "--out", next(outs), cwd=one, weigh=turn == 1
                )
                for one in checkouts
            ]
            for turn in range(2 + TURNS)  # The first compiles, and the second is weighed.
        ]
        for checkout, (_, weighed, *timed) in zip(checkouts, zip(*turns, strict=True), strict=True):
            seconds = sorted(cost.seconds for cost in timed)
            print(
                f"{command[0]} in {checkout}: {statistics.median(seconds):.1f} s ({seconds[0]:.1f} "
                f"to {seconds[-1]:.1f}), {weighed.peak_gb:.2f} GB in all its processes"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), [Path(), *map(Path, sys.argv[1:])])
