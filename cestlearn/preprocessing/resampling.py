"""Spline resampling to a regular grid of offsets, as the KALE paper does before it fits."""

import math
from dataclasses import replace

import torch

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Spectra
from cestlearn.core.splines import interpolate

RESAMPLED_UP_TO_PPM = 10.05
"""Samples further out stay as they are. A grid out to ±100 ppm would be nearly all invented."""
_MAX_GAP_PPM = 1.5


def resample(spectra: Spectra, step_ppm: float) -> Spectra:
    """Interpolate spectra to multiples of `step_ppm` within ±10 ppm."""
    offsets = spectra.offsets_ppm
    inner = offsets[offsets.abs() <= RESAMPLED_UP_TO_PPM]
    if len(inner) < 4:
        raise InputError("too few offsets lie within ±10 ppm to resample. Leave resampling off.")
    # Lines get broader, and sampling sparser, with the distance from water.
    allowed = (torch.minimum(inner[:-1].abs(), inner[1:].abs()) / 2).clamp_min(_MAX_GAP_PPM)
    for index in (inner.diff() > allowed).nonzero()[:1, 0].tolist():
        raise InputError(
            f"no offset lies between {inner[index]:g} and {inner[index + 1]:g} ppm, so resampling "
            "would invent the spectrum there. Leave resampling off."
        )
    first, last = math.ceil(inner[0] / step_ppm - 1e-6), math.floor(inner[-1] / step_ppm + 1e-6)
    regular = (step_ppm * torch.arange(first, last + 1, dtype=offsets.dtype)).round(decimals=6)
    wanted = torch.cat([offsets[offsets < inner[0]], regular, offsets[offsets > inner[-1]]])
    return replace(spectra, z=interpolate(spectra.z, offsets, wanted), offsets_ppm=wanted)
