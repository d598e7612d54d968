import numpy as np
import pytest
import torch

from cestlearn.core.scan import Grid, Track
from cestlearn.core.status import Status
from cestlearn.evaluation.quality import FrameSummary, Quality
from cestlearn.plot.quality import frame_charts, quality_maps


@pytest.fixture
def quality():
    mask, status = torch.zeros(5, 6, 1, dtype=torch.bool), torch.zeros(6, dtype=torch.uint8)
    mask[1:3, 2:5], status[5] = True, Status.NO_SIGNAL
    frames = FrameSummary(0.9, torch.arange(5.0), torch.tensor([1, 0.8, 0.3, 0.7, 0.9]), [3])
    measured = torch.tensor([True, False, False, True, False])
    steps = torch.arange(30.0).reshape(5, 6) / 10
    track = Track("cest", steps, torch.ones(5), measured, ~measured, has_moved=True)
    backdrop = torch.arange(30.0).reshape(5, 6, 1)
    return Quality("a", Grid(mask), backdrop, {}, status, {}, [frames], [track])


def test_failed_voxels_are_marked_on_the_whole_slice(quality):
    figure = quality_maps(quality).figure()
    anatomy, marks = (image.get_array() for image in figure.axes[0].images)
    assert anatomy.shape == (5, 6) and anatomy[0, 2] == pytest.approx(2 * anatomy[0, 1])
    assert np.argwhere(~marks.mask).tolist() == [[2, 4]]
    assert figure.texts[0].get_text() == "mask; red has no values"


def test_frames_count_from_one_with_their_suspects_motion_and_shading(quality):
    signal, shifts, turns = frame_charts(quality).figure().axes
    assert signal.lines[1].get_xydata()[0] == pytest.approx([3, 0.3])
    steps = quality.tracks[0].steps.numpy()
    np.testing.assert_allclose(shifts.lines[1].get_data(), [range(1, 6), steps[:, 1]])
    np.testing.assert_allclose(turns.lines[2].get_ydata(), np.degrees(steps[:, 5]), rtol=1e-6)
    assert turns.get_ylim()[1] > np.degrees(2.9)
    assert shifts.get_title("left") == "shift (voxels): the subject moved"
    corners = [
        band.get_patch_transform().transform(band.get_path().vertices) for band in turns.patches
    ]
    assert [(c[:, 0].min(), c[:, 0].max()) for c in corners] == [(1.5, 3.5), (4.5, 5.5)]
