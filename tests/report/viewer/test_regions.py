"""Drawing, carrying, mirroring and saving regions, without a browser."""

import math
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.measure import points_in_poly

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Grid, Placement
from cestlearn.io.drawn_on import FrameName, read_drawn_on, write_drawn_on
from cestlearn.report.viewer import actions, label_files, shapes
from cestlearn.report.viewer.planes import Planes
from cestlearn.report.viewer.session import Tool
from references.viewed import AFFINES, SHAPE, voxel_under, write_results

REACH = 0.2


def draw(session, *corners):
    session.tool = Tool.POLYGON
    return [session.click(corner, REACH) for corner in (*corners, corners[0])][-1]


def box(session, left=3, right=6, bottom=6, top=12):
    return draw(session, (left, bottom), (right, bottom), (right, top), (left, top))


def voxels(session, number=1, time=0):
    return set(zip(*(a.tolist() for a in session.drawing.voxels(number, time)), strict=True))


def block(xs, ys, zs=(1,)):
    return {(x, y, z) for x in xs for y in ys for z in zs}


def planes_of(shape, affine):
    return Planes(Grid(torch.ones(shape, dtype=torch.bool), Placement(affine)))


@pytest.mark.parametrize("name", AFFINES)
def test_slices_are_turned_as_nibabel_turns_them(name):
    volume = np.random.default_rng(0).random(SHAPE)
    planes = planes_of(SHAPE, AFFINES[name])
    canonical = nibabel.as_closest_canonical(nibabel.Nifti1Image(volume, AFFINES[name])).get_fdata()
    assert np.array_equal(planes.stack(volume), canonical.T)
    assert np.array_equal(planes.volume(canonical.T), volume)
    assert planes.sides == ("LR", "PA")


@pytest.mark.parametrize("name", AFFINES)
def test_a_polygon_is_saved_where_it_was_drawn(open_session, name):
    session, corners = open_session(name), [(2.2, 3.1), (14.7, 5.3), (7.3, 8.2), (6.4, 19.9)]
    draw(session, *corners)
    actions.rename(session, " core ")
    actions.save(session, "mine")
    saved = nibabel.load("drawn/mine.nii.gz")
    height = 1.5 if name == "oblique" else 1
    centres = [(x + 0.5, (y + 0.5) * height) for x in range(20) for y in range(20)]
    inside = np.array(centres)[points_in_poly(centres, corners)]
    expected = {voxel_under(name, x, y, 1) for x, y in inside}
    assert {*map(tuple, np.argwhere(saved.get_fdata() == 1).tolist())} == expected
    assert saved.shape == SHAPE and np.allclose(saved.affine, AFFINES[name], atol=1e-5)
    assert Path("drawn/mine.tsv").read_text() == "index\tname\n1\tcore\n"
    assert len(list(Path("drawn").iterdir())) == 2

    again = open_session(name)
    actions.open_labels(again, "mine.nii.gz")
    assert voxels(again) == expected and again.drawing.names == {1: "core"}


def test_a_circle_is_round_in_millimetres(open_session):
    session = open_session("oblique")
    session.tool = Tool.CIRCLE
    session.drag((10.5, 14.25), (10.5, 14.25 + 5.2), REACH)
    centre = voxel_under("oblique", 10.5, 14.25, 1)
    everywhere = np.argwhere(np.ones(SHAPE))
    distances_mm = np.linalg.norm((everywhere - centre) @ AFFINES["oblique"][:3, :3].T, axis=1)
    expected = everywhere[(distances_mm <= 2 * 5.2) & (everywhere[:, 2] == 1)]
    assert voxels(session) == {*map(tuple, expected.tolist())}


def test_a_label_map_in_another_voxel_order_lands_in_the_same_place(open_session):
    session = open_session("flipped")
    box(session)
    drawn = voxels(session)
    actions.save(session, "a")
    nibabel.save(nibabel.as_closest_canonical(nibabel.load("drawn/a.nii.gz")), "drawn/b.nii")
    assert "Reoriented" in actions.open_labels(session, "b.nii")
    assert voxels(session) == drawn


def test_erasing_and_overlaps_can_be_undone(open_session):
    session = open_session()
    box(session)
    actions.add(session)
    assert box(session, left=5, right=8) == "region_2 has taken voxels from region_1."
    session.erases = True
    box(session, left=0, right=7)
    assert voxels(session, 1) == block([3, 4], range(6, 12))
    assert voxels(session, 2) == block([7], range(6, 12))
    for _ in range(3):
        actions.undo(session)
    assert voxels(session) == block([3, 4, 5], range(6, 12))
    actions.undo(session)
    assert not session.drawing.names and not session.drawing.labels.any()
    with pytest.raises(InputError, match="nothing to undo"):
        actions.undo(session)


@pytest.mark.parametrize("name", ["", "all", "=1+1", "region_1"])
def test_a_name_that_fit_would_refuse_changes_nothing(open_session, name):
    session = open_session()
    box(session)
    actions.add(session)
    with pytest.raises(InputError):
        actions.rename(session, name)
    assert session.drawing.names == {1: "region_1", 2: "region_2"}


def test_regions_are_carried_through_slices_and_time_points(open_session):
    session = open_session("rat")
    box(session)
    actions.copy(session, "the next slice")
    assert session.index == 2
    with pytest.raises(InputError, match="ends here"):
        actions.copy(session, "the next slice")
    assert session.drawing.volumes().shape == SHAPE

    session.at_every_time, session.time = False, 1
    actions.move(session, 1, -1)
    actions.copy(session, "all later time points")
    actions.save(session, "rat")
    saved = nibabel.load("drawn/rat.nii.gz").get_fdata()
    expected = np.zeros((*SHAPE, 3))
    expected[3:6, 6:12, 1:, 0] = expected[4:7, 5:11, 1:, 1:] = 1
    assert np.array_equal(saved, expected)
    assert np.array_equal(open_session("rat").drawing.volumes(), expected)  # It opens by itself.
    with pytest.raises(InputError, match="has 3 time points, but plain has 1"):
        actions.open_labels(open_session("plain"), "rat.nii.gz")


def test_a_region_is_carried_to_the_next_subject(open_session):
    session = open_session("plain")
    box(session)
    actions.rename(session, "cortex")
    actions.copy(session, "the next subject")
    assert session.subject.name == "rat" and session.drawing.names == {1: "cortex"}
    assert voxels(session, time=2) == block([3, 4, 5], range(6, 12))
    assert session.workspace.unsaved == ["plain", "rat"]
    with pytest.raises(InputError, match="last subject"):
        actions.copy(session, "the next subject")

    session.show_subject("flipped")
    box(session)
    with pytest.raises(InputError, match="another size"):
        actions.copy(session, "the next subject")


def test_a_region_does_not_move_off_the_image(open_session):
    session = open_session()
    box(session, left=0)
    with pytest.raises(InputError, match="edge"):
        actions.move(session, -1, 0)
    assert voxels(session) == block(range(6), range(6, 12))


@pytest.mark.parametrize(("name", "axis"), [("plain", 0), ("flipped", 0), ("oblique", 1)])
def test_the_mirror_image_swaps_left_and_right(open_session, name, axis):
    session = open_session(name)
    box(session)
    actions.copy(session, "the previous slice")
    actions.mirror(session)
    actions.rename(session, "stroke")
    labels = session.drawing.volumes()
    assert np.array_equal(labels == 2, np.flip(labels == 1, axis))
    assert session.drawing.names == {1: "stroke", 2: "stroke_contralateral"}


def test_a_drawn_midline_replaces_the_estimate_and_spares_the_region(open_session):
    session = open_session()
    box(session)
    actions.mirror(session)
    session.tool = Tool.MIDLINE
    session.drag((5, 20), (5, 2), REACH)
    assert "12 are left out" in actions.mirror(session)
    assert voxels(session, 1) == block([3, 4, 5], range(6, 12))
    assert voxels(session, 2) == block([6], range(6, 12))


@pytest.mark.parametrize("degrees", [-14, 0, 9])
def test_the_midline_follows_a_head_that_is_turned_and_rolled(degrees):
    y, x = np.mgrid[-40:40, -40:40] + 0.5
    head = ((x / (20 + y / 8)) ** 2 + (y / 30) ** 2 < 1).astype(float)
    left, right = (np.hypot(x - side, y - 8) < 5 for side in (-10, 10))

    def placed(image):
        turned = ndimage.rotate(image.astype(float), degrees, reshape=False, order=1) > 0.5
        return np.stack([np.roll(turned, shift, axis=1) for shift in (2, 5, 8)])

    planes = planes_of((80, 80, 3), np.eye(4))
    midlines = shapes.estimate_midlines(planes, placed(head))
    for midline, one, other in zip(midlines, placed(left), placed(right), strict=True):
        found = shapes.mirrored(planes, one, midline)
        assert math.dist(*map(ndimage.center_of_mass, (found, other))) < 1
        assert found.sum() == pytest.approx(one.sum(), rel=0.05)


def test_sagittal_slices_are_not_mirrored_front_to_back(open_session, tmp_path):
    write_results("sagittal", {"head": np.eye(4)[[2, 0, 1, 3]] * [2, 2, 5, 1]})
    session = open_session("head", folder=tmp_path / "sagittal")
    box(session)
    with pytest.raises(InputError, match="sagittal"):
        actions.mirror(session)


def test_an_outline_runs_along_the_edges_of_the_pixels():
    mask = np.zeros((5, 6), bool)
    mask[1:3, 2:6] = True
    points = shapes.outline(planes_of((6, 5, 1), np.diag([1.0, 2, 1, 1])), mask)
    edges = sorted(points.reshape(-1, 6)[:, :4].tolist())
    assert edges == [[2, 2, 2, 6], [2, 2, 6, 2], [2, 6, 6, 6], [6, 2, 6, 6]]


@pytest.mark.parametrize("existing", ["mine.nii.gz", "mine.tsv", "mine.json"])
def test_saving_replaces_nothing_unasked(open_session, existing):
    session, path = open_session(), Path("drawn", existing)
    box(session)
    path.parent.mkdir()
    path.write_text("precious")
    with pytest.raises(label_files.ExistingFileError, match=existing):
        actions.save(session, "mine")
    assert path.read_text() == "precious" and session.workspace.unsaved == ["plain"]
    actions.save(session, "mine", replace=True)
    assert path.read_bytes() != b"precious" and not session.workspace.unsaved


def test_regions_record_the_frames_that_the_maps_lie_on(open_session, tmp_path):
    write_results("moved", {f"rat_repeat_{n}": AFFINES["plain"] for n in (1, 2)}, ["rat"])
    for number in (1, 2):
        status = Path(f"moved/rat_repeat_{number}/status.nii.gz")
        write_drawn_on(status, [f"frame 7 of repeat {number}"])
    session = open_session("rat", folder=tmp_path / "moved")
    box(session)
    actions.save(session, "mine")
    assert nibabel.load("drawn/mine.nii.gz").shape == (*SHAPE, 2)
    assert read_drawn_on("drawn/mine.nii.gz", 2) == [FrameName(6, 0), FrameName(6, 1)]


def test_a_failed_save_keeps_the_earlier_file(open_session, monkeypatch):
    session = open_session()
    box(session)
    actions.save(session, "mine")
    before = {path: path.read_bytes() for path in Path("drawn").iterdir()}
    box(session, top=15)

    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(label_files, "write_label_names", fail)
    with pytest.raises(InputError, match="No space left"):
        actions.save(session, "mine", replace=True)
    assert {path: path.read_bytes() for path in Path("drawn").iterdir()} == before


@pytest.mark.parametrize("name", ["../up", "sub/one", "..\\up", ".hidden", " ", "a" * 300])
def test_a_file_name_cannot_lead_out_of_the_folder(open_session, name):
    session = open_session()
    box(session)
    with pytest.raises(InputError, match="cannot name a file"):
        actions.save(session, name)
    assert not list(Path().iterdir())
