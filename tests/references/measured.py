"""Public scans that are not part of the project. docs/benchmarks.md names their sources."""

import os
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.io import loadmat

ROOT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("CESTLEARN_TEST_DATA", ROOT / "../shared/data")).resolve()


def human_spectra(every=1):
    """The brain voxels of `human_7t`, corrected with its B0 map by SciPy, and their offsets."""
    data = loadmat(FOLDER / "human_7t/Example_data.mat", simplify_cells=True)
    mask = loadmat(FOLDER / "human_7t/brain.mat")["mask"] > 0
    offsets = data["P"]["SEQ"]["w"]
    z = (data["Mz_stack"][mask] / data["M0_stack"][mask])[::every]
    shifts = data["dB0_stack_ext"][mask][::every]
    corrected = [CubicSpline(offsets, one)(offsets + s) for one, s in zip(z, shifts, strict=True)]
    return np.array(corrected), offsets
