"""Public scans that are not part of the project. docs/benchmarks.md names their sources."""

import os
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.io import loadmat

ROOT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("CESTLEARN_TEST_DATA", ROOT / "../shared/data")).resolve()

# Model-labelled regions of stroke_rat: a box where the amide peak is low, and its mirror image.
STROKE, STROKE_MIRROR = np.s_[17:25, 19:25], np.s_[17:25, 34:40]


def human_mask():
    return loadmat(FOLDER / "human_7t/brain.mat")["mask"] > 0


def human_spectra(every=1):
    """The brain voxels of `human_7t`, corrected with its B0 map by SciPy, and their offsets."""
    data = loadmat(FOLDER / "human_7t/Example_data.mat", simplify_cells=True)
    mask, offsets = human_mask(), data["P"]["SEQ"]["w"]
    z = (data["Mz_stack"][mask] / data["M0_stack"][mask])[::every]
    shifts = data["dB0_stack_ext"][mask][::every]
    corrected = [CubicSpline(offsets, one)(offsets + s) for one, s in zip(z, shifts, strict=True)]
    return np.array(corrected), offsets


def stroke_rat():
    """Z-spectra (x, y, offsets, time points), which are B0-corrected, and their offsets."""
    images = loadmat(FOLDER / "stroke_rat/sample_input.mat")["sample_input"]
    return images, np.loadtxt(FOLDER / "stroke_rat/offsets_hz.txt") / 300


def kale_rat():
    """The brain's Z-spectra, which are B0-corrected, with their offsets and their mask."""

    def only_array(name):
        contents = loadmat(FOLDER / f"kale_rat/{name}.mat", simplify_cells=True)
        (array,) = (value for key, value in contents.items() if not key.startswith("__"))
        return array

    mask = only_array("brainMask") > 0
    z = only_array("V_exp Scan8")[mask] / only_array("S0_Scan8E1_power0.7")[mask][:, None]
    return z, only_array("w_offset Scan8"), mask
