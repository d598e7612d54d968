"""Public scans that are not part of the project. docs/benchmarks.md names their sources."""

import os
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.io import loadmat, savemat

ROOT = Path(__file__).parents[1]
FOLDER = Path(os.environ.get("CESTLEARN_TEST_DATA", ROOT / "../shared/data")).resolve()

# Model-labelled regions of stroke_rat: a box where the amide peak is low, and its mirror image.
STROKE, STROKE_MIRROR = np.s_[17:25, 19:25], np.s_[17:25, 34:40]
# The same for stroke_mouse_3t, whose healthy hemisphere ends at a midline in column 34.
MOUSE_STROKE, MOUSE_MIRROR, MOUSE_HEALTHY = np.s_[21:30, 38:45], np.s_[21:30, 24:31], np.s_[:, :34]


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


def _labels(*boxes):
    labels = np.zeros((64, 64))
    for number, box in enumerate(boxes, 1):
        labels[box] = number
    return labels


def write_stroke_rat(folder):
    """A subjects table: the first time point to train on, and the two with a stroke to test."""
    images, offsets = stroke_rat()
    np.savetxt(folder / "rat.txt", offsets)
    rows = ["subject,images,offsets,mask,labels,role"]
    for time, role in ((1, "train"), (3, "test"), (4, "test")):
        z, name = images[..., time - 1], f"time_{time}"
        contents = {"z": z, "mask": z[..., 0] > 0, "labels": _labels(STROKE, STROKE_MIRROR)}
        savemat(folder / f"{name}.mat", contents)
        rows.append(f"{name},{name}.mat:z,rat.txt,{name}.mat:mask,{name}.mat:labels,{role}")
    (folder / "rat.csv").write_text("\n".join(rows))
    return folder / "rat.csv"


def write_stroke_mouse(folder):
    """Two subjects tables: the healthy hemisphere, and the whole brain with its labels."""
    source = FOLDER / "stroke_mouse_3t"
    brain = loadmat(source / "mask.mat")["ROI"] > 0
    # Like its authors, we drop the first M0 frame.
    contents = {"frames": loadmat(source / "cestimgs.mat")["imgs"][..., 1:], "brain": brain}
    contents |= {"healthy": brain & (_labels(MOUSE_HEALTHY) > 0)}
    savemat(folder / "mouse.mat", contents | {"labels": _labels(MOUSE_STROKE, MOUSE_MIRROR)})
    np.savetxt(folder / "mouse.txt", loadmat(source / "crlist.mat")["fullppm"].ravel()[1:])
    for mask in ("healthy", "brain"):
        row = f"{mask},mouse.mat:frames,mouse.txt,mouse.mat:{mask},mouse.mat:labels"
        (folder / f"{mask}.csv").write_text(f"subject,images,offsets,mask,labels\n{row}")
    return folder / "healthy.csv", folder / "brain.csv"


def kale_rat():
    """The brain's Z-spectra, which are B0-corrected, with their offsets and their mask."""

    def only_array(name):
        contents = loadmat(FOLDER / f"kale_rat/{name}.mat", simplify_cells=True)
        (array,) = (value for key, value in contents.items() if not key.startswith("__"))
        return array

    mask = only_array("brainMask") > 0
    z = only_array("V_exp Scan8")[mask] / only_array("S0_Scan8E1_power0.7")[mask][:, None]
    return z, only_array("w_offset Scan8"), mask
