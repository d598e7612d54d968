"""Simulated subjects that move. SciPy moves a finer image, which is then averaged into voxels."""

import numpy as np
from scipy.ndimage import affine_transform
from scipy.spatial.transform import Rotation

from cestlearn.simulation.subjects import simulate_subject

FINER = (2, 2, 2)


class Subject:
    def __init__(self, shape, seed=0, protocol="human_7t"):
        fine = tuple(np.multiply(shape, FINER).tolist())
        self.generator = np.random.default_rng(seed)
        scan, _ = simulate_subject("moving", self.generator, shape=fine, noise=0, protocol=protocol)
        self.shape, self.fine_size = shape, np.array(scan.grid.voxel_size)
        self.voxel_size = self.fine_size * FINER
        self.offsets = scan.series[0].offsets_ppm.numpy()
        self.b1_ut = [series.b1_ut for series in scan.series]
        self.levels = [scan.grid.to_volume(s.signal, fill=0).numpy() for s in scan.series]
        self.mask = self._voxels(scan.grid.mask.numpy()) == 1
        self.reference = int(np.abs(self.offsets - 3.5).argmin())

    def _voxels(self, fine):
        blocks = np.column_stack([self.shape, FINER]).ravel()
        return fine.reshape(blocks).mean(axis=(1, 3, 5))

    def path(self, kind, mm=3.0, degrees=3.0):
        """Shifts and rotation vectors (level, frame, 6) that reach `mm` and `degrees`."""
        n_frames = len(self.levels) * len(self.offsets)
        steps = self.generator.standard_normal((n_frames, 6))
        if kind == "jerks":
            steps *= np.isin(np.arange(n_frames), self.generator.choice(n_frames, 4))[:, None]
        if kind == "drift":
            steps = 0.3 * steps + steps[0]
        path = steps if kind == "jitter" else steps.cumsum(axis=0)
        path = path - path[self.reference]
        for columns, size in ((np.s_[:3], mm), (np.s_[3:], np.radians(degrees))):
            path[:, columns] *= size / np.linalg.norm(path[:, columns], axis=1).max()
        return path.reshape(len(self.levels), -1, 6)

    def acquire(self, path=None, noise=0.005):
        """One array (x, y, z, frame) for each level, with Rician noise."""
        middle, levels = (np.array(self.levels[0].shape[:3]) - 1) / 2, []
        for number, level in enumerate(self.levels):
            frames = []
            for index, frame in enumerate(np.moveaxis(level, 3, 0)):
                if path is not None:
                    shift, turn = np.split(path[number, index], 2)
                    back = Rotation.from_rotvec(turn).inv().as_matrix()
                    matrix = back * self.fine_size / self.fine_size[:, None]
                    offset = middle - matrix @ middle - back @ shift / self.fine_size
                    frame = affine_transform(frame, matrix, offset, order=1, mode="nearest")
                frames.append(self._voxels(frame))
            images = np.stack(frames, axis=3)
            sd = noise * images[self.mask][:, 0].mean()
            real, imaginary = np.random.default_rng(number).normal(0, sd, (2, *images.shape))
            levels.append(np.hypot(images + real, imaginary).astype("f4"))
        return levels

    def errors(self, found, path):
        """For each frame, the RMS distance in voxels between the found and the true places."""
        places = (np.argwhere(self.mask)[::5] - (np.array(self.shape) - 1) / 2) * self.voxel_size

        def moved(rows):
            return np.array([Rotation.from_rotvec(r[3:]).apply(places) + r[:3] for r in rows])

        apart = (moved(np.reshape(found, (-1, 6))) - moved(path.reshape(-1, 6))) / self.voxel_size
        return np.sqrt(np.square(apart).sum(axis=2).mean(axis=1))
