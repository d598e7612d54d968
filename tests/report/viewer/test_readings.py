"""What the viewer shows of voxels, regions and underlays, without a browser."""

import nibabel
import numpy as np
import pytest

from cestlearn.core.errors import InputError
from cestlearn.report.viewer import readings
from cestlearn.report.viewer.workspace import GIVEN_UNDERLAY
from references.viewed import AFFINES, OFFSETS_PPM, line


def test_a_region_has_the_mean_curves_of_its_voxels_with_values(open_session, results):
    point, maps = open_session().point, results[1]["plain"]
    voxels = tuple(np.array([[2, 2, 0], [0, 0, 0], [5, 6, 1], [9, 3, 2]]).T)
    usable = tuple(along[2:] for along in voxels)
    found = readings.spectrum(point, voxels)
    fine, fit = found.fit

    def expected_fit(offsets):
        lines = sum(line(maps, pool, usable, offsets) for pool in ("water", "amide"))
        return maps["baseline"][usable].mean() - lines.mean(axis=0)

    z = maps["corrected_spectra"][usable].mean(axis=0)
    assert found.n_voxels == 2
    assert np.allclose(fit, expected_fit(fine), atol=1e-5)
    assert np.allclose(
        found.pools["amide"][1], line(maps, "amide", usable, fine).mean(0), atol=1e-5
    )
    assert np.allclose(found.residual[1], z - expected_fit(OFFSETS_PPM), atol=1e-5)
    amide = maps["amide_amplitude"][usable]
    expected = (2, amide.mean(), amide.std(ddof=1), np.median(amide))
    assert readings.statistics(point, "amide_amplitude", 0, voxels) == pytest.approx(expected)


def test_a_voxel_without_values_says_why(open_session):
    point = open_session().point
    assert readings.why_no_values(point, (2, 2, 0)) == "the fit did not converge"
    assert readings.why_no_values(point, (2, 2, 1)) == ""


def test_time_points_share_their_colours_and_keep_typed_limits(open_session):
    session = open_session("rat")
    assert [point.name[-2:] for point in session.subject.time_points] == ["_1", "_2", "10"]
    later = open_session("rat")
    later.time = 2
    assert session.style() == later.style()
    session.set_limit(0, "1")
    session.set_limit(1, "2,5")
    session.show_subject("plain")
    assert session.style()[0] == (1, 2.5)
    with pytest.raises(InputError, match="must be a number"):
        session.set_limit(0, "nan")
    session.set_limit(1, "")
    assert session.style()[0] == pytest.approx((0.04, 0.06), abs=1e-3)


def test_an_underlay_keeps_its_place_and_its_finer_voxels(open_session):
    """The underlay's value is its position along x in mm, and it lies in another voxel order."""
    affine = nibabel.affines.from_matvec(np.eye(3), [-40, -70, -5])
    anatomy = np.broadcast_to(np.arange(70.0)[:, None, None] - 40 + 100, (70, 80, 30))
    nibabel.save(nibabel.Nifti1Image(anatomy, affine), "flipped_t1.nii")
    session = open_session("flipped", underlay="{subject}_t1.nii")
    assert session.underlay == GIVEN_UNDERLAY
    stack = session.workspace.anatomy(session.subject, 0, GIVEN_UNDERLAY).stack
    left_edge_mm = (AFFINES["flipped"] @ [19.5, 0, 0, 1])[0]
    assert stack.shape == (3, 48, 40)
    assert np.allclose(stack, 100 + left_edge_mm + np.arange(40) + 0.5, atol=1e-3)
