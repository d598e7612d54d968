"""What must not change the maps: the frames' order, the signal's scale, the axes and the format."""

import tempfile
from pathlib import Path

import hdf5storage
import nibabel
import numpy as np
import pytest
import scipy.io
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from cestlearn.cli.main import main
from references.scanners import OBLIQUE, DicomWriter, write_bruker
from references.scans import (
    FRAME_OFFSETS,
    in_space,
    load,
    load_in_space,
    raw_images,
    save,
    save_offsets,
)

pytestmark = pytest.mark.usefixtures("without_figures")
few = settings(
    max_examples=6,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
seeds = st.integers(0, 1000)
NAMES = ("amide_amplitude", "noe_amplitude", "mt_amplitude", "b0_shift", "mtr_asym_3.5ppm")
SHAPE = (16, 17, 2)
"""Large enough for motion to be looked for."""


def folder():
    return Path(tempfile.mkdtemp(dir="."))


def maps(images, *options, offsets=FRAME_OFFSETS, read=load_in_space):
    """`images` are a source, or an array for a NIfTI file."""
    here = folder()
    if isinstance(images, np.ndarray):
        images = save(here / "scan.nii", images, OBLIQUE)
    files = (images, "--offsets", save_offsets(here / "w.txt", offsets), "--out", here / "maps")
    assert main(["fit", *map(str, (*files, *options))]) == 0
    return np.stack([read(here / f"maps/{name}.nii.gz") for name in NAMES], axis=-1)


def assert_same(first, second):
    """Rounding moves a fit along its flattest valley, by far less than the noise does."""
    np.testing.assert_array_equal(np.isnan(first), np.isnan(second))
    difference = np.abs(first - second)[np.isfinite(first)]
    assert difference.size and difference.mean() < 1e-5 and difference.max() < 1e-3


@few
@given(seeds, st.permutations(range(len(FRAME_OFFSETS))))
def test_shuffling_frames_with_their_offsets(seed, order):
    images = raw_images(SHAPE, seed=seed)
    assert_same(maps(images[..., order], offsets=FRAME_OFFSETS[order]), maps(images))


@few
@given(seeds)
def test_reversing_a_scan_that_drifts_between_two_m0_frames(seed):
    images, offsets = raw_images(SHAPE, seed=seed), np.append(FRAME_OFFSETS, -300)
    images = np.concatenate([images, images[..., :1]], axis=3) * np.linspace(1, 0.95, len(offsets))
    assert_same(maps(images[..., ::-1], offsets=offsets[::-1]), maps(images, offsets=offsets))


@few
@given(seeds, st.floats(-9, 9))
def test_scaling_the_raw_signal(seed, exponent):
    images = raw_images(SHAPE, seed=seed)
    assert_same(maps(images * 10**exponent), maps(images))


@few
@given(seeds, st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_flipping_and_swapping_axes_under_an_unchanged_mask_and_b0_map(seed, axes, flips):
    images, generator, here = raw_images(SHAPE, seed=seed), np.random.default_rng(seed), folder()
    mask = save(here / "mask.nii", generator.random(SHAPE) < 0.7, OBLIQUE)
    b0_map = save(here / "b0.nii", generator.normal(0, 0.02, SHAPE), OBLIQUE)
    turned = nibabel.Nifti1Image(images, OBLIQUE).as_reoriented(np.column_stack([axes, flips]))
    nibabel.save(turned, here / "turned.nii")
    options = ("--mask", mask, "--b0-map", b0_map)
    assert_same(maps(here / "turned.nii", *options), maps(images, *options))


@pytest.mark.parametrize(
    "kind", ["classic", "mosaic", "enhanced", "bruker", "mat", "mat73", "npy", "npz"]
)
@settings(few, max_examples=2)
@given(seeds)
def test_changing_the_format(kind, seed):
    images, path = np.abs(raw_images((6, 5, 2), seed=seed)), folder() / "scan"
    if kind in ("classic", "mosaic", "enhanced"):
        getattr(DicomWriter(path, images), kind)()
        return assert_same(maps(path), maps(images))
    if kind == "bruker":
        return assert_same(maps(write_bruker(path, images, {})), maps(images))
    path = f"{path}.{kind[:3]}"
    writers = {"mat": scipy.io.savemat, "mat73": hdf5storage.savemat}
    if kind in writers:
        writers[kind](path, {"z": images})
    else:
        (np.save if kind == "npy" else np.savez)(path, images)
    return assert_same(in_space(maps(path, read=load), OBLIQUE)[0], maps(images))
