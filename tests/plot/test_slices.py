import itertools

import nibabel
import numpy as np
import pytest
import torch

from cestlearn.core.scan import Grid, Placement
from cestlearn.plot.labels import unit_label
from cestlearn.plot.slices import Slicer, value_range

VOLUME = np.random.default_rng(0).random((6, 4, 3))


def shown(volume, placement, **options):
    slicer = Slicer(Grid(torch.ones(volume.shape, dtype=torch.bool), placement), **options)
    return slicer, slicer.plane(torch.tensor(volume.flatten()))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_slice_is_turned_as_nibabel_turns_it_however_it_is_stored(order):
    upright = nibabel.Nifti1Image(VOLUME, np.diag([1.0, 2, 5, 1]))
    for signs in itertools.product((1, -1), repeat=3):
        stored = upright.as_reoriented(np.column_stack([order, signs]))
        slicer, plane = shown(stored.get_fdata(), Placement(stored.affine), index=0)
        canonical = nibabel.as_closest_canonical(stored.slicer[:, :, :1])
        np.testing.assert_array_equal(plane, np.rot90(canonical.get_fdata().squeeze()))
        across, up = np.delete(canonical.header.get_zooms(), canonical.shape.index(1))
        right, top = np.delete(["right", "anterior", "superior"], canonical.shape.index(1))
        assert slicer.pixel_aspect == up / across
        assert f"{top} is at the top and {right} on the right" in slicer.caption


def test_without_a_position_the_order_of_the_array_decides():
    slicer, plane = shown(VOLUME, None)
    np.testing.assert_array_equal(plane, VOLUME[..., 1])
    assert slicer.caption == "Slice 2 of 3, with the index 1. Grey marks voxels without a value."
    _, plane = shown(VOLUME, Placement(np.diag([-1.0, 1, 1, 1]), space_code=0))
    np.testing.assert_array_equal(plane, np.rot90(VOLUME[..., 1]))


def test_the_slice_follows_the_focus():
    focus = torch.zeros(VOLUME.shape, dtype=torch.bool)
    focus[1, 1, 2] = True
    assert shown(VOLUME, None, focus=focus.flatten())[0].index == 2


def test_limits_hold_a_small_lesion_but_no_outlier():
    values = torch.linspace(1, 2, 1000)
    values[:10], values[10], values[11] = 2.5, 100, torch.nan
    assert value_range(values) == pytest.approx((1.01, 2.5), abs=0.01)
    assert value_range(torch.full((3,), torch.nan)) == (-1e-3, 1e-3)


def test_units():
    units = {
        "fraction of M0": ["amide_amplitude_se", "ld_-3.5ppm", "mtr_asym_3.5ppm", "residual"],
        "ppm": ["b0_shift_sd", "noe_width_se", "mt_center"],
        "1/s": ["amide_arex"],
        "": ["r_squared", "clusters", "outlier_score", "b1_map", "amide_mtr_rex", "ph"],
    }
    for unit, names in units.items():
        assert [unit_label(name) for name in names] == [unit] * len(names)


def test_limits_follow_a_map_of_tiny_values():
    assert value_range(torch.linspace(8e-6, 12e-6, 1000)) == pytest.approx((8e-6, 12e-6), rel=0.01)
