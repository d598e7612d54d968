"""`fit --table` in one process, with its default spreading, and when it is repeated.

Run `python -m benchmarks.table_speed` from the repository's root, on an otherwise idle machine.
"""

import statistics
import tempfile
from pathlib import Path

from benchmarks.command_speed import simulate
from benchmarks.timing import describe_machine, run_command

TABLES = ((2, (32, 40, 4)), (12, (32, 40, 4)), (9, (64, 80, 12)))
TURNS = 3


def main(folder: Path) -> None:
    print(describe_machine())
    for number, (n_subjects, shape) in enumerate(TABLES):
        fit = ("fit", "--table", simulate(folder / str(number), shape, n_subjects), "--out")
        turns = []
        for turn in range(TURNS):  # The median leaves out a first turn that compiles.
            alone, spread = (folder / f"{name}_{number}_{turn}" for name in ("alone", "spread"))
            commands = ((alone, "--jobs", 1), (spread,), (spread,))
            turns.append([run_command(*fit, *command).seconds for command in commands])
        one, default, again = map(statistics.median, zip(*turns, strict=True))
        print(
            f"{n_subjects} simulated subjects {shape}: {one:.1f} s in one process, "
            f"{default:.1f} s by default, {again:.1f} s when repeated"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
