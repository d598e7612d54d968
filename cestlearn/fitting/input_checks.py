"""What the spectra and their offsets must offer before any method may fit them."""

import torch
from torch import Tensor

from cestlearn.core.checks import check_offsets_in_ppm
from cestlearn.core.errors import InputError
from cestlearn.core.status import Status
from cestlearn.physics.pools import PoolTable


def check_shapes(z: Tensor, offsets_ppm: Tensor) -> None:
    """Refuse spectra whose last axis does not have one entry for each offset."""
    if offsets_ppm.ndim != 1 or z.shape[-1:] != offsets_ppm.shape:
        raise InputError(
            f"the spectra have shape {tuple(z.shape)} and the offsets {tuple(offsets_ppm.shape)}. "
            "Give one offset for each entry along the spectra's last axis."
        )


def included(offsets_ppm: Tensor, table: PoolTable) -> Tensor:
    """Mark the offsets that lie outside the table's excluded ranges."""
    used = torch.ones_like(offsets_ppm, dtype=torch.bool)
    for low, high in table.exclude_ppm:
        used &= (offsets_ppm < low) | (offsets_ppm > high)
    return used


def used_offsets(offsets_ppm: Tensor, table: PoolTable) -> Tensor:
    """Mark the offsets that the fit uses, and refuse a list that cannot determine the pools."""
    used = included(offsets_ppm, table)
    samples = offsets_ppm[used].unique()
    if len(samples) < len(table.free_names):
        raise InputError(
            f"{len(samples)} distinct offsets cannot determine {len(table.free_names)} free "
            "parameters. Use a pool file with fewer pools or more fixed parameters."
        )
    check_offsets_in_ppm(offsets_ppm)
    for pool in table.pools:
        center, reach = table.window(pool)
        if (samples - center).abs().min() > reach:
            raise InputError(
                f"the {pool.name} pool at {center:g} ppm has no sample within {reach:g} ppm, so "
                "its map would mean nothing. Check the offsets, or use a pool file without it."
            )
    return used


def check_normalised(spectra: Tensor, status: Tensor) -> None:
    """Refuse spectra (..., n_offsets) of which most lie far outside 0 to 1."""
    too_large = status == Status.OUT_OF_RANGE
    if too_large.sum() > (status == Status.OK).sum():
        raise InputError(
            f"most spectra reach about {float(spectra[too_large].amax(dim=1).median()):.3g}, so "
            "they are not normalised. Divide them by M0."
        )
