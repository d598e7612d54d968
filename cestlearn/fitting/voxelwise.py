"""Fit each spectrum by itself: check the input, run a back end, and judge its results."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from cestlearn.core.checks import check_offsets_in_ppm, check_water_dip, spectrum_status
from cestlearn.core.errors import InputError, suggest
from cestlearn.core.status import Status, blank_failed, flag
from cestlearn.fitting.restart import solve_with_restart
from cestlearn.fitting.result import Fit
from cestlearn.physics.pools import WATER, PoolTable

BACKENDS = ("auto", "numba", "torch")
MIN_R_SQUARED = 0.5


def fit_voxelwise(
    z: Tensor,
    offsets_ppm: Tensor,
    table: PoolTable,
    backend: str = "auto",
    on_progress: Callable[[int], object] = lambda n_voxels: None,
) -> Fit:
    """Fit normalised, corrected spectra `z` (..., n_offsets), on their device.

    `on_progress` hears how many more voxels are done.
    """
    if offsets_ppm.ndim != 1 or z.shape[-1:] != offsets_ppm.shape:
        raise InputError(
            f"the spectra have shape {tuple(z.shape)} and the offsets {tuple(offsets_ppm.shape)}. "
            "Give one offset for each entry along the spectra's last axis."
        )
    engine = _load_backend(backend, z.device)
    offsets_ppm = offsets_ppm.to(z)
    used = used_offsets(offsets_ppm, table)
    spectra, offsets = z.detach().reshape(-1, len(used))[:, used], offsets_ppm[used]
    status = spectrum_status(spectra)
    _check_normalised(spectra, status)
    if table.water_index is not None:
        check_water_dip(spectra[status == Status.OK], offsets)

    parameters = z.new_full((len(spectra), len(table.parameters)), torch.nan)
    cost = z.new_full((len(spectra),), torch.nan)
    iterations = z.new_zeros(len(spectra), dtype=torch.int32)
    converged = z.new_zeros(len(spectra), dtype=torch.bool)
    usable = (status == Status.OK).nonzero()[:, 0]
    on_progress(len(spectra) - len(usable))
    size = engine.batch_size(z.device)
    for first in range(0, len(usable), size):
        rows = usable[first : first + size]
        solution = solve_with_restart(engine.solve, spectra[rows], offsets, table)
        parameters[rows], cost[rows] = solution.parameters, solution.cost
        iterations[rows], converged[rows] = solution.iterations, solution.converged
        on_progress(len(rows))

    r_squared = 1 - cost / (spectra - spectra.mean(dim=1, keepdim=True)).square().sum(dim=1)
    status = flag(status, r_squared < MIN_R_SQUARED, Status.POOR_FIT)
    status = flag(status, ~converged, Status.NOT_CONVERGED)
    parameters = blank_failed(parameters, status)
    shape = z.shape[:-1]
    return Fit(
        table,
        offsets_ppm,
        parameters.reshape(*shape, len(table.parameters)),
        status.reshape(shape),
        residual=(cost / len(offsets)).sqrt().reshape(shape),
        r_squared=r_squared.reshape(shape),
        iterations=iterations.reshape(shape),
    )


def used_offsets(offsets_ppm: Tensor, table: PoolTable) -> Tensor:
    """Which offsets the fit uses. Refuses a list that cannot determine the table's pools."""
    used = torch.ones_like(offsets_ppm, dtype=torch.bool)
    for low, high in table.exclude_ppm:
        used &= (offsets_ppm < low) | (offsets_ppm > high)
    samples = offsets_ppm[used].unique()
    if len(samples) < len(table.free_names):
        raise InputError(
            f"{len(samples)} distinct offsets cannot determine {len(table.free_names)} free "
            "parameters. Use a pool file with fewer pools or more fixed parameters."
        )
    check_offsets_in_ppm(offsets_ppm)
    for pool in table.pools:
        center = pool.center.start
        if pool.relative_to_water:
            center += table.parameters[f"{WATER}_center"].start
        # Water is deep enough to be fitted from its flanks.
        reach = max(1.0 if pool.name == WATER else 0.5, pool.width.start / 4)
        if (samples - center).abs().min() > reach:
            raise InputError(
                f"the {pool.name} pool at {center:g} ppm has no sample within {reach:g} ppm, so "
                "its map would mean nothing. Check the offsets, or use a pool file without it."
            )
    return used


def _load_backend(name: str, device: torch.device) -> ModuleType:
    if name not in BACKENDS:
        raise InputError(f"there is no back end '{name}'. {suggest(name, BACKENDS)}")
    if name == "auto":
        name = "numba" if device.type == "cpu" and find_spec("numba") else "torch"
    if name == "numba" and device.type != "cpu":
        raise InputError(f"the numba back end cannot run on {device}. Use the torch back end.")
    return import_module(f"cestlearn.fitting.{name}_backend")


def _check_normalised(spectra: Tensor, status: Tensor) -> None:
    too_large = status == Status.OUT_OF_RANGE
    if too_large.sum() > (status == Status.OK).sum():
        raise InputError(
            f"most spectra reach about {float(spectra[too_large].amax(dim=1).median()):.3g}, so "
            "they are not normalised. Divide them by M0."
        )
