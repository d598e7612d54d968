"""Small Lorentzian scans with known parameters, and helpers for their files."""

import csv
import gzip
from pathlib import Path

import nibabel
import numpy as np

from cestlearn.simulation.protocols import PROTOCOLS
from references.scipy_fit import lorentzians

OFFSETS = np.array(PROTOCOLS["human_7t"].cest.offsets_ppm[1:-1], dtype=float)
FRAME_OFFSETS = np.array([-300, *OFFSETS])
TYPICAL = np.array([0.98, 0.76, 1.2, 0, 0.04, 1.2, 3.5, 0.12, 4, -3.3, 0.15, 35, -2, 0.04, 1.5, 2])
AFFINE = np.array([[0, -2, 0, 30], [1.5, 0, 0, -20], [0, 0, 4, 7], [0, 0, 0, 1.0]])


def random_parameters(shape, seed=0):
    spread = np.where(np.arange(16) % 3 == 1, 0.15, 0.04)
    spread[:2] = 0.01, 0.04
    return TYPICAL * (1 + spread * np.random.default_rng(seed).uniform(-1, 1, (*shape, 16)))


def random_spectra(shape, noise=0.0, seed=0):
    z = lorentzians(random_parameters(shape, seed), OFFSETS)
    return z + noise * np.random.default_rng(seed + 1).standard_normal(z.shape)


def raw_images(shape=(6, 5, 2), noise=0.002, seed=0):
    """Frames for `FRAME_OFFSETS`, with M0 first."""
    m0 = np.random.default_rng(seed + 2).uniform(500, 1500, (*shape, 1))
    return np.concatenate([m0, m0 * random_spectra(shape, noise, seed)], axis=-1).astype("f4")


def save(path, values, affine=AFFINE):
    nibabel.save(nibabel.Nifti1Image(np.asarray(values, dtype=np.float32), affine), path)
    return path


def save_offsets(path, offsets=FRAME_OFFSETS):
    np.savetxt(path, offsets)
    return path


def load(path):
    return np.asarray(nibabel.load(path, mmap=False).dataobj)


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def in_space(values, affine):
    """The values and affine with the axes towards right, front and top, whatever their order."""
    image = nibabel.as_closest_canonical(nibabel.Nifti1Image(np.asarray(values, "f4"), affine))
    return image.get_fdata(), image.affine


def load_in_space(path):
    image = nibabel.load(path, mmap=False)
    return in_space(image.get_fdata(), image.affine)[0]


def contents(folder):
    """Every file that a user sees, unpacked."""
    paths = (
        p
        for p in Path(folder).rglob("*")
        if p.is_file() and "/." not in f"/{p.relative_to(folder)}"
    )
    return {
        p.relative_to(folder).as_posix(): (gzip.decompress if p.suffix == ".gz" else bytes)(
            p.read_bytes()
        )
        for p in paths
    }
