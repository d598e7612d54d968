"""The functions and the commands on small and large simulated inputs, with the worst first.

Run `python -m benchmarks.matrix` from the repository's root, on an otherwise idle machine. Every
row has a fresh process. An argument such as 0.1 scales the large inputs. The viewer, the
Bloch-McConnell fit and the networks have benchmarks of their own.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.command_speed import simulate
from benchmarks.matrix_cases import CASES, SMALL, Inputs
from benchmarks.timing import describe_machine, run_command, run_python
from references.scanners import DicomWriter
from references.scans import save, save_offsets
from references.wasabi import WASABI_PPM, rotated

_CALLS = ("small first", "small later", "large first", "large later")


def functions(folder: Path, scale: float) -> None:
    def measured(number: int) -> dict[str, float]:
        command = [sys.executable, "-m", "benchmarks.matrix_cases", f"{number}", f"{scale}", folder]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    measured(0)  # It compiles the kernel, if that is not cached.
    found = list(map(measured, range(len(CASES))))
    plain = found[0]["large later"] / found[0]["voxels"]
    fits = [one["large first"] / one["voxels"] / plain for one in found]
    print("\nSeconds for few voxels and for many, and the first large call in plain fits")
    print(f"{'':58}{''.join(f'{name:>13}' for name in _CALLS)}   voxels   fits    aim")
    rows = sorted(zip(CASES, found, fits, strict=True), key=lambda row: -row[2] / row[0].aim)
    for case, one, ratio in rows:
        seconds = "".join(f"{one[name]:13.3f}" for name in _CALLS)
        print(f"{case.name:58}{seconds}{one['voxels']:9,}{ratio:7.2f}{case.aim:7.1f}", flush=True)


def commands(folder: Path, scale: float) -> None:
    """Time the commands, which leave the subjects, their maps and a model in `folder`."""
    side = max(32, round(96 * scale**0.5))
    small = simulate(folder / "small", (32, 40, 4), 2)
    large = simulate(folder / "large", (side, side, 12))
    model, inputs = folder / "model", Inputs(max(SMALL, int(60_000 * scale)), 130)
    offsets = ("--offsets", save_offsets(folder / "offsets.txt", inputs.frames))
    nifti = (save(folder / "scan.nii.gz", inputs.images), *offsets)
    DicomWriter(folder / "dicom", inputs.images).classic()
    dicom = (folder / "dicom", *offsets)
    fields = np.random.default_rng(0).uniform((-0.3, 0.8), (0.3, 1.2), (side, side, 2, 2))
    pulse = SimpleNamespace(frequency_mhz=128, b1_ut=3.7, duration_s=0.005)
    series = save(folder / "wasabi.nii.gz", 1000 * rotated(fields[..., 0], fields[..., 1], pulse))
    wasabi = (series, "--offsets", save_offsets(folder / "wasabi.txt", WASABI_PPM))
    wasabi += ("--frequency-mhz=128", "--wasabi-b1-ut=3.7", "--wasabi-pulse-ms=5")
    many = f"{np.prod(inputs.images.shape[:3]):,} voxels, 130 offsets, one level"
    two_levels, study = f"{side} x {side} x 12, two levels", ("data=study", f"data.table={small}")
    few, one = folder / "small_maps", folder / "large_maps"
    seconds = {
        "python -c 'import torch'": run_python("-c", "import torch"),
        "--help": run_command("--help"),
        "train, two small subjects": run_command("train", *study, "cache=null", f"out={model}"),
        "evaluate, the same": run_command("evaluate", f"run={model}", *study, f"out={folder}/e"),
        "fit, two small subjects": run_command("fit", "--table", small, "--out", few),
        f"fit, {two_levels}": run_command("fit", "--table", large, "--out", one),
        f"plot, {two_levels}": run_command("plot", one, "--out", folder / "figure.pdf"),
    }
    for number, (name, *command) in enumerate(
        (
            (f"fit, NIfTI, {many}", "fit", *nifti),
            (f"fit, DICOM, {many}", "fit", *dicom),
            ("predict, two small subjects", "predict", model, "--table", small),
            (f"predict, {two_levels}", "predict", model, "--table", large),
            (f"inspect, DICOM, {many}", "inspect", *dicom),
            (f"convert, DICOM, {many}", "convert", *dicom),
            (f"wasabi, {side} x {side} x 2", "wasabi", *wasabi),
            ("export", "export", model),
            ("compare", "compare", model, folder / "e"),
            ("simulate, two small subjects", "simulate", "--n-healthy", 1, "--shape", 32, 40, 4),
        )
    ):
        seconds[name] = run_command(*command, "--out", folder / str(number))
    print("\nWhole commands, once each")
    for name, cost in sorted(seconds.items(), key=lambda pair: -pair[1].seconds):
        print(f"{name:58}{cost.seconds:7.1f} s")


if __name__ == "__main__":
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        for part in (commands, functions):
            part(Path(scratch), float(sys.argv[1]) if sys.argv[1:] else 1)
