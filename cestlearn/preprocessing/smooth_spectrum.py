"""The nearest physical Z-spectrum to a mean spectrum, with no pools assumed.

It is a baseline less any sum of lines with positive amplitudes: water, MT, and broad lines within
6 ppm. That fits tissues and phantoms alike, and cannot follow a single frame or a wrong list.
"""

import numpy as np

from cestlearn.preprocessing.mean_signal import Values
from cestlearn.preprocessing.nonnegative import nonnegative_amounts

_WATER_PPM = (0.2, 0.4, 0.7, 1.2, 2, 3.5, 6)
_TISSUE_LINES_PPM = (-1.6, 1.9, 2.1, 2.65, 3.4, 3.6)
"""Choline, creatine and amines, phosphocreatine and amide."""
_MT_PPM = (10, 20, 40, 80, 160)
_SOLUTE_PPM, _BROAD_SOLUTE_PPM = 0.9, 2.2


def lines(offsets_ppm: Values, centres: Values, widths: Values, gaussian: bool = False) -> Values:
    """Return the change in Z (n_offsets, n_lines) by a line of each centre and each full width."""
    squares = (2 * (offsets_ppm[:, None, None] - centres[:, None]) / widths) ** 2
    shapes = 0.5 ** squares.clip(max=50) if gaussian else 1 / (1 + squares)
    return -shapes.reshape(len(offsets_ppm), -1)


def smooth_shapes(
    offsets_ppm: Values, dip_ppm: float, tissue: bool = False, without_ppm: float = np.inf
) -> Values:
    """Return the shapes (n_offsets, n_shapes) that a spectrum with this water dip is a sum of.

    In `tissue`, narrow lines lie only at the offsets of known solutes. None lies near
    `without_ppm`.
    """
    offsets, near = offsets_ppm - dip_ppm, np.linspace(-0.4, 0.4, 9)
    solutes = np.r_[np.linspace(-6, -1, 21), np.linspace(1, 6, 21)]
    narrow = np.array(_TISSUE_LINES_PPM) if tissue else solutes
    narrow = narrow[np.abs(narrow + dip_ppm - without_ppm) > 0.5]
    return np.column_stack(
        [
            -np.ones_like(offsets),
            lines(offsets, near, np.array(_WATER_PPM)),
            # A short or pulsed saturation gives water steeper flanks than a Lorentzian has.
            lines(offsets, near, np.array(_WATER_PPM), gaussian=True),
            lines(offsets, np.linspace(-3, 3, 5), np.array(_MT_PPM)),
            lines(offsets, np.array([-2.0, 0]), np.array(_MT_PPM), gaussian=True),
            lines(offsets, solutes, np.array([_BROAD_SOLUTE_PPM])),
            lines(offsets, narrow, np.array([_SOLUTE_PPM])),
        ]
    )


def nearest_sum(shapes: Values, z: Values, top: float, weights: Values | float = 1.0) -> Values:
    """Return the spectrum nearest to `z` (n_offsets,) that is `top` plus some of each shape.

    With a free baseline, lines all around could make up a bright frame.
    """
    weights = np.broadcast_to(weights, z.shape)
    # A slight cost on the amounts keeps shapes that no sample sees from growing without bound.
    system = np.vstack([weights[:, None] * shapes, np.full(shapes.shape[1], 1e-3)])
    amounts = nonnegative_amounts(system, np.r_[weights * (z - top), 0])
    return np.array(top + shapes @ amounts)
