"""A brain-like slab and smooth fields, made by code."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.special import expit

Volume = NDArray[np.float64]
Shape = tuple[int, int, int]

FIELD_OF_VIEW_MM = (160.0, 200.0, 30.0)
_BOUNDARY_MM = 0.7
"""How gradually one tissue gives way to the next, which makes the partial volumes."""


def voxel_size_mm(shape: Shape) -> NDArray[np.float64]:
    return np.array(FIELD_OF_VIEW_MM) / shape


def smooth_field(shape: Shape, scale_mm: float, generator: np.random.Generator) -> Volume:
    """Gaussian noise blurred over `scale_mm`, with mean 0 and standard deviation 1."""
    field = gaussian_filter(generator.standard_normal(shape), scale_mm / voxel_size_mm(shape))
    return (field - field.mean()) / field.std()


def make_anatomy(
    shape: Shape, tumour: bool, generator: np.random.Generator
) -> tuple[NDArray[np.bool_], dict[str, Volume]]:
    """The brain mask, and the volume fraction of each tissue. The fractions add up to 1."""
    axes = [
        (np.arange(n) - (n - 1) / 2) * d for n, d in zip(shape, voxel_size_mm(shape), strict=True)
    ]
    x, y, z = np.meshgrid(*axes, indexing="ij")
    warp = 1.5 * smooth_field(shape, 7, generator)

    def depth_mm(centre: tuple[float, ...], radii: tuple[float, ...], bend: float = 0) -> Volume:
        """Roughly how far inside a warped ellipsoid each voxel is, mirrored left to right."""
        across = np.abs(x) - centre[0] - bend * (y - centre[1]) ** 2
        offsets = (across, y - centre[1], z - centre[2])
        distance = np.sqrt(sum((o / r) ** 2 for o, r in zip(offsets, radii, strict=True)))
        return (1 - distance) * min(radii) + warp

    size = generator.uniform(0.92, 1.05, 4)
    depth = depth_mm((0, 0, -8), (69 * size[0], 88 * size[1], 75))
    # Sulci follow the zero crossings of a random field, down to a varying depth.
    to_sulcus = 5 * np.abs(smooth_field(shape, 5, generator)) + np.maximum(depth - 16 + 2 * warp, 0)
    to_fissure = np.abs(x + warp / 2) + np.maximum(42 - np.abs(y), 0)
    to_surface = np.minimum(np.minimum(to_sulcus + 1.2, to_fissure), depth + 0.5)
    ventricles = depth_mm((6, 0, 2), (5.5 * size[2] ** 3, 30 * size[3], 16), bend=0.011)
    nuclei = depth_mm((23, 2, -6), (9, 17, 14))

    fractions = {"white_matter": np.ones(shape)}

    def paint(tissue: str, inside_mm: Volume) -> None:
        cover = expit(inside_mm / _BOUNDARY_MM)
        for fraction in fractions.values():
            fraction *= 1 - cover
        fractions[tissue] = fractions.get(tissue, 0) + cover

    paint("grey_matter", np.maximum(4.2 - to_surface, nuclei))
    paint("csf", np.maximum(0.6 - to_surface, ventricles))
    if tumour:
        centre_x = generator.choice([-1, 1]) * generator.uniform(30, 35)
        centre_y = generator.uniform(-30, 25)
        radius = np.sqrt((x - centre_x) ** 2 + (y - centre_y) ** 2 + z**2) + warp
        paint("oedema", 24 - radius + warp)
        paint("tumour_ring", 17 - radius)
        paint("tumour_core", 9 - radius)
    return depth > 0, fractions
