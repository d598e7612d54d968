"""Small folders of results for the viewer, written with nibabel and NumPy alone."""

import json
from pathlib import Path

import nibabel
import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from cestlearn.physics.pools import Parameter, Pool, PoolTable

SHAPE = (20, 24, 3)
OFFSETS_PPM = np.linspace(-5, 5, 21)
_ONE = Parameter(1, -9, 9)
_POOLS = [Pool(name, _ONE, Parameter(1, 0.1, 9), _ONE) for name in ("water", "amide")]


def _affine(matrix):
    return nibabel.affines.from_matvec(np.array(matrix, float), [11, -7, 5])


AFFINES = {
    "plain": _affine(np.diag([2, 2, 5])),
    "flipped": _affine(np.diag([-2, -2, 5])),
    # The first axis runs to the back, the second to the right, and the voxels are not square.
    "oblique": _affine(
        Rotation.from_euler("zx", [15, 20], degrees=True).as_matrix()
        @ [[0, 2, 0], [-3, 0, 0], [0, 0, 5]]
    ),
}


def voxel_under(affine_name, x, y, index):
    """The voxel at a point of the picture, worked out by hand: right is right, and anterior up."""
    return {
        "plain": (int(x), int(y), index),
        "flipped": (19 - int(x), 23 - int(y), index),
        "oblique": (19 - int(y / 1.5), int(x), index),
    }[affine_name]


def line(maps, pool, voxel, offsets_ppm=OFFSETS_PPM):
    amplitude, width, centre = (
        maps[f"{pool}_{name}"][voxel][..., None] for name in ("amplitude", "width", "center")
    )
    return amplitude / (1 + (2 * (offsets_ppm - centre) / width) ** 2)


def random_maps(seed, shape=SHAPE):
    """Maps in which no two voxels are alike, with a rim outside the mask and one failed voxel."""
    rng = np.random.default_rng(seed)
    typical = {"baseline": 1, "water_amplitude": 0.8, "water_width": 1.5, "water_center": 0.1}
    typical |= {"amide_amplitude": 0.05, "amide_width": 1, "amide_center": 3.5}
    typical |= {"amide_amplitude_se": 0.004}
    status = np.ones(shape, np.uint8)
    status[1:-1, 1:-1] = 0
    status[2, 2, 0] = 7
    maps = {
        name: np.where(status, np.nan, value * rng.uniform(0.8, 1.2, shape)).astype(np.float32)
        for name, value in typical.items()
    }
    z = maps["baseline"][..., None] - line(maps, "water", ...) - line(maps, "amide", ...)
    maps["corrected_spectra"] = (z + rng.normal(0, 0.01, z.shape)).astype(np.float32)
    return maps | {"status": status, "m0": rng.uniform(500, 900, shape).astype(np.float32)}


def write_results(folder, scans, subjects=None, cautions=()):
    """Write a fit's folder. `scans` has each scan's affine by name. Returns each scan's maps."""
    folder, written = Path(folder), {}
    for seed, (scan, affine) in enumerate(scans.items()):
        (folder / scan).mkdir(parents=True, exist_ok=True)
        written[scan] = random_maps(seed)
        for name, volume in written[scan].items():
            nibabel.save(nibabel.Nifti1Image(volume, affine), folder / scan / f"{name}.nii.gz")
        np.savetxt(folder / scan / "spectra_offsets.txt", OFFSETS_PPM)
    config = {
        "subjects": [{"subject": name} for name in subjects or scans],
        "pool_table": PoolTable(_ONE, tuple(_POOLS)).to_dict(),
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    files = [f"{scan}/{name}.nii.gz" for scan, maps in written.items() for name in maps]
    manifest = {"format_version": 1, "command": "fit", "files": files, "cautions": list(cautions)}
    (folder / "run.json").write_text(json.dumps(manifest))
    return written
