"""What the default model keeps of two measured strokes, after training on healthy tissue.

Run `python -m benchmarks.measured_strokes` from the repository's root. Arguments are overrides for
the training, such as `model.pathology=0`.
"""

import csv
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cestlearn.cli.main import main as cestlearn
from references import measured


def print_amide(run: Path) -> None:
    """Print the amide contrast that is kept, and the intervals' coverage in the stroke."""
    for name, column in (("lesions.csv", "contrast_kept"), ("metrics.csv", "coverage")):
        with (run / name).open(encoding="utf-8") as file:
            for row in csv.DictReader(file):
                in_stroke = row.get("region", "label_1") == "label_1"
                if row["target"] == "amide_amplitude" and in_stroke:
                    print(f"{row['subject']}, {row['model']}: {column} {float(row[column]):.0%}")


def main(overrides: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rat, (healthy, brain) = (
            measured.write_stroke_rat(folder),
            measured.write_stroke_mouse(folder),
        )
        train = ["train", "data=study", "split=none", "cache=null", *overrides]
        cestlearn([*train, f"data.table={rat}", f"out={folder}/rat"])
        print_amide(folder / "rat")
        pools = "targets.pools=downfield_3t"
        cestlearn([*train, f"data.table={healthy}", pools, f"out={folder}/mouse"])
        evaluate = ["evaluate", f"run={folder}/mouse", "data=study", "cache=null"]
        cestlearn([*evaluate, f"data.table={brain}", f"out={folder}/brain"])
        print_amide(folder / "brain")


if __name__ == "__main__":
    if measured.FOLDER.is_dir():
        main(sys.argv[1:])
    else:
        print(f"There are no measured scans in {measured.FOLDER}. Set CESTLEARN_TEST_DATA.")
