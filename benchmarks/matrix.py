"""The functions and the commands on small and large simulated inputs, with the worst first.

Run `python -m benchmarks.matrix` from the repository's root, on an otherwise idle machine. Every
row has a fresh process. An argument such as 0.1 scales the large inputs.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.command_speed import simulate
from benchmarks.matrix_cases import CASES, SMALL, Inputs
from benchmarks.timing import describe_machine, run_command, run_python
from references.scanners import DicomWriter
from references.scans import save, save_offsets

_CALLS = ("small first", "small later", "large first", "large later")


def functions(scale: float) -> None:
    def measured(number: int) -> dict[str, float]:
        command = [sys.executable, "-m", "benchmarks.matrix_cases", str(number), str(scale)]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    measured(0)  # It compiles the kernel, if that is not cached.
    found = list(map(measured, range(len(CASES))))
    plain = found[0]["large later"] / found[0]["voxels"]
    fits = [one["large first"] / one["voxels"] / plain for one in found]
    print(f"\nSeconds for {SMALL} voxels and for many, and the first large call in plain fits")
    print(f"{'':58}{''.join(f'{name:>13}' for name in _CALLS)}   voxels   fits    aim")
    rows = sorted(zip(CASES, found, fits, strict=True), key=lambda row: -row[2] / row[0].aim)
    for case, one, ratio in rows:
        seconds = "".join(f"{one[name]:13.3f}" for name in _CALLS)
        print(f"{case.name:58}{seconds}{one['voxels']:9,}{ratio:7.2f}{case.aim:7.1f}", flush=True)


def commands(folder: Path, scale: float) -> None:
    side = max(32, round(96 * scale**0.5))
    small = simulate(folder / "small", (32, 40, 4), 2)
    large = simulate(folder / "large", (side, side, 12))
    model, inputs = folder / "model", Inputs(max(SMALL, int(60_000 * scale)), 130)
    offsets = ("--offsets", save_offsets(folder / "offsets.txt", inputs.frames))
    nifti = (save(folder / "scan.nii.gz", inputs.images), *offsets)
    DicomWriter(folder / "dicom", inputs.images).classic()
    dicom = (folder / "dicom", *offsets)
    many = f"{np.prod(inputs.images.shape[:3]):,} voxels, 130 offsets, one level"
    two_levels, study = f"{side} x {side} x 12, two levels", ("data=study", f"data.table={small}")
    seconds = {
        "python -c 'import torch'": run_python("-c", "import torch"),
        "--help": run_command("--help"),
        "train, two small subjects": run_command("train", *study, "cache=null", f"out={model}"),
        "evaluate, the same": run_command("evaluate", f"run={model}", *study, f"out={folder}/e"),
    }
    for number, (name, *command) in enumerate(
        (
            ("fit, two small subjects", "fit", "--table", small),
            (f"fit, {two_levels}", "fit", "--table", large),
            (f"fit, NIfTI, {many}", "fit", *nifti),
            (f"fit, DICOM, {many}", "fit", *dicom),
            ("predict, two small subjects", "predict", model, "--table", small),
            (f"predict, {two_levels}", "predict", model, "--table", large),
            (f"inspect, DICOM, {many}", "inspect", *dicom),
            (f"convert, DICOM, {many}", "convert", *dicom),
            ("export", "export", model),
            ("compare", "compare", model, folder / "e"),
            ("simulate, two small subjects", "simulate", "--n-healthy", 1, "--shape", 32, 40, 4),
        )
    ):
        seconds[name] = run_command(*command, "--out", folder / str(number))
    print("\nWhole commands, once each")
    for name, cost in sorted(seconds.items(), key=lambda pair: -pair[1].seconds):
        print(f"{name:58}{cost.seconds:7.1f} s{cost.peak_gb:7.2f} GB")


if __name__ == "__main__":
    print(describe_machine())
    functions(scale := float(sys.argv[1]) if sys.argv[1:] else 1)
    with tempfile.TemporaryDirectory() as scratch:
        commands(Path(scratch), scale)
