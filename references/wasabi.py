"""WASABI spectra from rotations, without the closed form."""

import numpy as np
from scipy.spatial.transform import Rotation

WASABI_PPM = np.linspace(-2, 2, 31)


def rotated(shift_ppm, relative_b1, pulse, offsets=WASABI_PPM, recovered=0.4):
    """The magnitude after a block pulse has turned the spins, and some have recovered."""
    detuning = pulse.frequency_mhz * (offsets - shift_ppm[..., None])
    f1 = np.broadcast_to(42.5775 * pulse.b1_ut * relative_b1[..., None], detuning.shape)
    axes = np.stack([f1, 0 * f1, detuning], axis=-1).reshape(-1, 3)
    mz = Rotation.from_rotvec(2 * np.pi * pulse.duration_s * axes).apply([0, 0, 1])[:, 2]
    return np.abs(recovered + (1 - recovered) * mz).reshape(detuning.shape)
