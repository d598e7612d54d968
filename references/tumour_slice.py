"""A slice of a head with a tumour, drawn anew in any pose, so that nothing is interpolated."""

from functools import cache

import numpy as np

SIDE = 40
OFFSETS = np.r_[-300, -20, -10, np.arange(-6, 6.01, 0.5), 10, 20]
BRAIN, RING, CORE = 1, 2, 3
AMIDE = np.array([0, 0.04, 0.08, 0.02])
"""The amide's amplitude in each tissue."""


def places(pose=(0, 0, 0), finer=1):
    """The tissue's own coordinates in each voxel, after shifts in voxels and a turn in degrees."""
    x, y = (np.indices((SIDE * finer,) * 2) + 0.5) / finer - SIDE / 2
    x, y, turn = x - pose[0], y - pose[1], np.radians(pose[2] if len(pose) > 2 else 0)
    return x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)


def tissues(pose=(0, 0), finer=1):
    x, y = places(pose, finer)
    tumour = np.hypot(x - 3, y + 4)
    return (np.hypot(x / 12, y / 15) < 1) * (1 + (tumour < 5) + (tumour < 2.8))


def tumour_labels(pose=(0, 0)):
    """1 for the ring and 2 for the core."""
    return (tissues(pose) - 1).clip(0)


def b0_map(pose=(0, 0), finer=1):
    """In ppm, with a bump such as a sinus makes."""
    x, y = places(pose, finer)
    return 0.02 + 0.3 * np.exp(-((x + 4) ** 2 + (y - 6) ** 2) / 30)


@cache
def frame(offset, pose, normalised=False):
    finer = 1 if normalised else 3
    x, y = places(pose, finer)
    tissue, w = tissues(pose, finer), offset - b0_map(pose, finer)
    lines = [(0.75, 1.4, 0), (AMIDE[tissue], 1, 3.5), (0.1, 3, -3.5), (0.1, 30, -2)]
    z = 1 - sum(a / (1 + (2 * (w - centre) / width) ** 2) for a, width, centre in lines)
    m0 = 1 if normalised else 1000 * (1 + 0.1 * np.sin(x / 1.3) * np.cos(y / 1.7) + 0.1 * tissue)
    return (m0 * z * (tissue > 0)).reshape(SIDE, finer, SIDE, finer).mean(axis=(1, 3))


def acquire(poses=((0, 0),), normalised=False, noise=0.002, seed=0):
    """Frames (x, y, 1, n) in which the `poses` take equal turns. Normalised ones are masked."""
    turns = np.arange(len(OFFSETS)) * len(poses) // len(OFFSETS)
    frames = [frame(w, poses[n], normalised) for w, n in zip(OFFSETS, turns, strict=True)]
    images = np.stack(frames, axis=-1)[:, :, None]
    real, imaginary = np.random.default_rng(seed).normal(0, noise, (2, *images.shape))
    if normalised:
        return ((images + real) * (images > 0))[..., 1:]
    return np.hypot(images + 1000 * real, 1000 * imaginary)
