"""Whether the drift that is found in the measured mouse at 3 T is real.

Run `python -m benchmarks.measured_drift` from the repository's root.
"""

import numpy as np
from scipy.io import loadmat
from scipy.ndimage import shift

import cestlearn
from references.measured import FOLDER


def dips(images: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
    """The depth of Z below a smooth background, around 3.5 and 2 ppm. Two M0 frames lead."""
    z, ppm = images[..., 2:] / images[..., 1:2], offsets[2:]
    terms = np.column_stack([np.ones_like(ppm), ppm, 1 / (ppm**2 + 0.3)])
    outside = (ppm >= 5) | ((ppm >= 0.8) & (ppm <= 1.1))
    below = z[..., outside] @ np.linalg.pinv(terms[outside]).T @ terms.T - z
    return [below[..., np.abs(ppm - peak) < 0.35].mean(axis=-1) for peak in (3.5, 2)]


def main() -> None:
    folder = FOLDER / "stroke_mouse_3t"
    images = loadmat(folder / "cestimgs.mat")["imgs"]
    offsets = loadmat(folder / "crlist.mat")["fullppm"].ravel()
    published = np.load(folder / "plof_maps.npz")
    brain = published["amide"] > 0
    drift = cestlearn.load_scan(images, offsets).provenance.tracks[0].steps[:, :2].numpy()
    slope = np.gradient(np.log(images[..., 2:20].mean(axis=-1)), axis=0)

    def r(first: np.ndarray, second: np.ndarray) -> str:
        return f"{np.corrcoef(first[brain], second[brain])[0, 1]:.2f}"

    print(f"drift: {np.ptp(drift[:, 0]):.2f} voxels")
    print(f"r of the published amide with the anatomy's slope: {r(published['amide'], slope)}")
    moves = {
        "as acquired": 0 * drift,
        "all shifted": 0 * drift - [0.25, 0],
        "drift undone": -drift,
        "drift doubled": drift,
    }
    for name, steps in moves.items():
        frames = [shift(images[..., n], step, mode="nearest") for n, step in enumerate(steps)]
        amide, guanidine = dips(np.stack(frames, axis=-1), offsets)
        print(
            f"{name}: r with the published amide {r(amide, published['amide'])} and guanidine "
            f"{r(guanidine, published['guanidine'])}; amide's r with the slope {r(amide, slope)}"
        )


if __name__ == "__main__":
    main()
