"""Time for ten times the voxels, and memory for ten times the subjects.

Run `python -m benchmarks.scaling` from the repository's root, on an otherwise idle machine.
"""

import io
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.command_speed import simulate
from benchmarks.fit_speed import spectra
from benchmarks.timing import describe_machine, median_seconds, run_command
from cestlearn import fit_spectra, selection_path
from cestlearn.cli.main import main


def tenfold(name: str, few: Callable[[], object], many: Callable[[], object]) -> None:
    short, long = median_seconds({"few": few, "many": many}, turns=3).values()
    print(f"{name}: {short:.2f} s and {long:.2f} s, {long / short:.1f}x")


def functions() -> None:
    _, z, offsets = spectra(1_000_000)
    z = z.astype(np.float32)
    tenfold(
        "fit_spectra, 100,000 and 1,000,000 voxels",
        *(partial(fit_spectra, z[:n], offsets) for n in (100_000, None)),
    )
    tenfold(
        "The torch back end, 10,000 and 100,000 voxels",
        *(partial(fit_spectra, z[:n], offsets, backend="torch") for n in (10_000, 100_000)),
    )
    y = fit_spectra(z, offsets).parameters[:, 4::3]
    tenfold(
        "selection_path, 100,000 and 1,000,000 voxels",
        *(lambda n=n: dict(selection_path(z[:n], y[:n])) for n in (100_000, None)),
    )


def whole_fit(folder: Path) -> None:
    """Within this process, because a constant time for imports would flatter the ratio."""

    def fit(table: Path) -> None:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            status = main(["fit", f"--table={table}", f"--out={tempfile.mkdtemp(dir=folder)}"])
        assert not status

    tables = [simulate(folder / f"slices_{n}", (128, 104, n)) for n in (7, 70)]
    tenfold(
        "fit, from files to report, 7 and 70 slices",
        *(partial(fit, table) for table in tables),
    )


def cohorts(folder: Path) -> None:
    few, many = (
        run_command(
            "train",
            "model=linear",
            f"data.n_healthy={n}",
            "cache=null",
            f"out={folder}/{n}",
            weigh=True,
        )
        for n in (6, 60)
    )
    print(
        f"Linear leave-one-out of 6 and 60 simulated subjects: {few.peak_gb:.2f} and "
        f"{many.peak_gb:.2f} GB, {many.peak_gb / few.peak_gb:.2f}x; {few.seconds:.0f} and "
        f"{many.seconds:.0f} s, {many.seconds / few.seconds:.1f}x"
    )


if __name__ == "__main__":
    print(describe_machine())
    functions()
    with tempfile.TemporaryDirectory() as scratch:
        whole_fit(Path(scratch))
        cohorts(Path(scratch))
