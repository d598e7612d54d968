import numpy as np
import torch
from scipy.spatial.transform import Rotation

from cestlearn.preprocessing.poses import STILL, steps_of


def test_the_steps_of_a_pose_hold_scipys_rotation_vector():
    turns = np.random.default_rng(0).uniform(-1, 1, (6, 3)) * np.c_[[0, 1e-9, 1e-3, 0.1, 1, 1.7]]
    poses = STILL.repeat(len(turns), 1, 1)
    poses[:, :3, :3], poses[:, :3, 3] = torch.tensor(Rotation.from_rotvec(turns).as_matrix()), 2
    np.testing.assert_allclose(steps_of(poses), np.c_[np.full((6, 3), 2), turns], atol=1e-12)
