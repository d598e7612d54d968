"""Brain-like slabs, lesions and smooth fields, made by code."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.special import expit

Volume = NDArray[np.float64]
Mask = NDArray[np.bool_]
Shape = tuple[int, int, int]
Triple = tuple[float, float, float]

_BOUNDARY_MM = 0.7
"""How gradually one tissue gives way to the next, which makes the partial volumes."""


@dataclass(frozen=True)
class Slab:
    """A grid whose lengths are in human millimetres. A rat is drawn magnified to that size."""

    shape: Shape
    extent_mm: Triple

    @property
    def voxel_mm(self) -> NDArray[np.float64]:
        """The size of a voxel along x, y and z."""
        return np.array(self.extent_mm) / self.shape

    @property
    def coordinates(self) -> list[Volume]:
        """Each voxel's x, y and z in mm from the middle. x runs from left to right."""
        steps = zip(self.shape, self.voxel_mm, strict=True)
        axes = [(np.arange(n) - (n - 1) / 2) * step for n, step in steps]
        return list(np.meshgrid(*axes, indexing="ij"))

    def smooth_field(self, scale_mm: float, generator: np.random.Generator) -> Volume:
        """Draw Gaussian noise blurred over `scale_mm`, with mean 0 and standard deviation 1."""
        field = gaussian_filter(generator.standard_normal(self.shape), scale_mm / self.voxel_mm)
        return (field - field.mean()) / field.std()


class Anatomy:
    """A brain `mask`, and the volume `fractions` of its tissues, which add up to 1."""

    def __init__(self, slab: Slab, rat: bool, generator: np.random.Generator):
        self._slab, self._generator = slab, generator
        self._x, self._y, self._z = slab.coordinates
        self._warp = 1.5 * slab.smooth_field(7, generator)
        self.fractions = {"white_matter": np.ones(slab.shape)}
        size = generator.uniform(0.92, 1.05, 4)
        self.mask: Mask = (self._draw_rat(size) if rat else self._draw_human(size)) > 0

    def add_tumour(self) -> None:
        """Draw a tumour in one hemisphere: a core within a ring, within oedema."""
        centre_x = self._generator.choice([-1, 1]) * self._generator.uniform(30, 35)
        radius = self._distance_mm(centre_x, self._generator.uniform(-30, 25))
        self._paint("oedema", 24 - radius + self._warp)
        self._paint("tumour_ring", 17 - radius)
        self._paint("tumour_core", 9 - radius)

    def draw_stroke(self, share: float) -> Volume:
        """Draw a lesion of `share` of the mask around one striatum, as volume fractions."""
        side = self._generator.choice([-1, 1])
        centre_x, centre_y = side * self._generator.uniform(26, 34), self._generator.uniform(-8, 8)
        return self._lesion(centre_x, centre_y, share)

    def draw_lesions(self, count: int, share: float) -> list[Volume]:
        """Draw lesions like the stroke in a row through one hemisphere, in a random order."""
        centre_x = self._generator.choice([-1, 1]) * self._generator.uniform(26, 34)
        row = np.linspace(-0.5, 0.5, count) * self._y[self.mask].max()
        return [self._lesion(centre_x, y, share) for y in self._generator.permutation(row)]

    def _lesion(self, centre_x: float, centre_y: float, share: float) -> Volume:
        """Draw a ball with `share` of the mask, which does not cross the midline."""
        radius = np.where(centre_x * self._x > 0, self._distance_mm(centre_x, centre_y), np.inf)
        ranked = np.sort(radius[self.mask])
        count = max(1, round(share * len(ranked)))
        return expit((ranked[count - 1 : count + 1].mean() - radius) / _BOUNDARY_MM)

    def _draw_human(self, size: Volume) -> Volume:
        """Draw an axial slab, and return each voxel's depth under the brain's surface."""
        x, y, warp = self._x, self._y, self._warp
        depth = self._depth_mm((0, 0, -8), (69 * size[0], 88 * size[1], 75))
        # Sulci follow the zero crossings of a random field, down to a varying depth.
        folds = 5 * np.abs(self._slab.smooth_field(5, self._generator))
        to_sulcus = folds + np.maximum(depth - 16 + 2 * warp, 0)
        to_fissure = np.abs(x + warp / 2) + np.maximum(42 - np.abs(y), 0)
        to_surface = np.minimum(np.minimum(to_sulcus + 1.2, to_fissure), depth + 0.5)
        ventricles = self._depth_mm((6, 0, 2), (5.5 * size[2] ** 3, 30 * size[3], 16), bend=0.011)
        nuclei = self._depth_mm((23, 2, -6), (9, 17, 14))
        self._paint("grey_matter", np.maximum(4.2 - to_surface, nuclei))
        self._paint("csf", np.maximum(0.6 - to_surface, ventricles))
        return depth

    def _draw_rat(self, size: Volume) -> Volume:
        """Draw a coronal slab through the striatum, with an arch of corpus callosum."""
        depth = self._depth_mm((0, 0, 0), (75 * size[0], 50 * size[1], 120))
        callosum = np.minimum(2.5 - np.abs(depth - 17), self._y + 8)
        self._paint("grey_matter", -callosum)
        self._paint("csf", self._depth_mm((12, 6, 0), (3.5 * size[2] ** 3, 14 * size[3], 60)))
        return depth

    def _distance_mm(self, centre_x: float, centre_y: float) -> Volume:
        across, along = self._x - centre_x, self._y - centre_y
        return np.sqrt(across**2 + along**2 + self._z**2) + self._warp

    def _depth_mm(self, centre: Triple, radii: Triple, bend: float = 0) -> Volume:
        """Return about how far each voxel lies inside a warped, mirrored ellipsoid."""
        across = np.abs(self._x) - centre[0] - bend * (self._y - centre[1]) ** 2
        offsets = (across, self._y - centre[1], self._z - centre[2])
        distance = np.sqrt(sum((o / r) ** 2 for o, r in zip(offsets, radii, strict=True)))
        return (1 - distance) * min(radii) + self._warp

    def _paint(self, tissue: str, inside_mm: Volume) -> None:
        cover = expit(inside_mm / _BOUNDARY_MM)
        for fraction in self.fractions.values():
            fraction *= 1 - cover
        self.fractions[tissue] = self.fractions.get(tissue, 0) + cover
