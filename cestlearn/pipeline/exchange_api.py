"""`fit_bloch_mcconnell`: fractions and exchange rates from arrays of spectra."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cestlearn.core.checks import MAX_T1_S, check_water_dip, spectrum_status
from cestlearn.core.errors import InputError, listed, suggest
from cestlearn.core.paths import user_path
from cestlearn.core.precision import full_precision
from cestlearn.core.scan import Spectra
from cestlearn.core.status import Status
from cestlearn.core.tensors import Array, as_float_tensor
from cestlearn.fitting.api import as_spectra
from cestlearn.fitting.exchange_fit import ExchangeFit, check_fit, fit_levels, shown_level
from cestlearn.fitting.exchange_problem import Level
from cestlearn.io.pool_files import load_pools
from cestlearn.physics.exchange_model import BlochMcConnell
from cestlearn.physics.pools import Pools
from cestlearn.pipeline.conventional import check_failures
from cestlearn.pipeline.saturations import Acquired, trains_of
from cestlearn.preprocessing.b0 import estimate_shift
from cestlearn.preprocessing.consistency import check_b1_order
from cestlearn.settings.fit_methods import BACKENDS

_RANGES = {
    "b1_ut": (0.01, 100, "µT"),
    "t1_s": (0.05, MAX_T1_S, "seconds"),
    "frequency_mhz": (22, 2000, "MHz"),
    "saturation_s": (1e-3, 60, "seconds"),
}


@full_precision()
def fit_bloch_mcconnell(
    z: Array,
    offsets_ppm: Array,
    pools: Pools,
    *,
    b1_ut: Array | None = None,
    t1_s: Array | float | None = None,
    frequency_mhz: float | None = None,
    saturation_s: float | None = None,
    sequence: str | Path | Sequence[str | Path] | None = None,
    b0_ppm: Array | float | None = None,
    relative_b1: Array | float = 1.0,
    backend: str = BACKENDS[0],
) -> ExchangeFit:
    """Fit fractions and exchange rates to Z-spectra at several B1 levels.

    Args:
        z: Normalised spectra (..., n_levels, n_offsets), on any device. No gradient flows back.
        offsets_ppm: (n_offsets,), in any order.
        pools: A pool file with `model: bloch_mcconnell`, or a mapping with its keys.
        b1_ut: The nominal B1 of each level. Pulseq files that have every level replace it.
        t1_s: Water's T1, as one value or one for each spectrum (...).
        frequency_mhz: The scanner's frequency.
        saturation_s: The length of a continuous-wave saturation.
        sequence: A Pulseq file with the pulses, or one for each level.
        b0_ppm: Where the water dip appears, as one value or (...). By default it is found.
        relative_b1: The actual B1 over the nominal one, as one value or (...).
        backend: "torch" keeps Numba from propagating pulse trains.
    """
    model = load_pools(pools)
    if not isinstance(model, BlochMcConnell):
        raise InputError(
            "`pools` must have 'model: bloch_mcconnell'. Fit others with `fit_spectra`."
        )
    if backend not in BACKENDS:
        raise InputError(f"there is no back end '{backend}'. {suggest(backend, BACKENDS)}")
    spectra, offsets = as_spectra(z, offsets_ppm)
    spectra, offsets = torch.atleast_2d(spectra.detach().float()), offsets.detach().cpu()
    shape, n_levels = spectra.shape[:-2], spectra.shape[-2]
    needed = {"`t1_s`": t1_s, "`frequency_mhz`": frequency_mhz}
    if t1_s is None or frequency_mhz is None:
        missing = listed([name for name, value in needed.items() if value is None])
        raise InputError(
            f"a Bloch-McConnell fit needs water's T1 and the scanner's frequency. Give {missing}."
        )
    _check_units(b1_ut=b1_ut, t1_s=t1_s, frequency_mhz=frequency_mhz, saturation_s=saturation_s)

    nominal = [None] * n_levels if b1_ut is None else as_float_tensor(b1_ut).flatten().tolist()
    paths = [sequence] * n_levels if isinstance(sequence, str | Path | None) else list(sequence)
    for name, values in {"b1_ut": nominal, "sequence": paths}.items():
        if len(values) != n_levels:
            raise InputError(
                f"`{name}` has {len(values)} entries, and `z` has {n_levels} B1 levels. Give `z` "
                "as (..., n_levels, n_offsets)."
            )
    acquired = [
        Acquired(b1, user_path(path) if path else None)
        for b1, path in zip(nominal, paths, strict=True)
    ]
    trains = trains_of(acquired, model.stated, saturation_s)

    def per_spectrum(name: str, given: Array | float) -> Tensor:
        values = as_float_tensor(given).detach().to(spectra)
        if values.numel() > 1 and values.shape != shape:
            raise InputError(
                f"`{name}` has shape {tuple(values.shape)}. Give one value, or one for each "
                f"spectrum in the shape {tuple(shape)}."
            )
        return values.flatten().expand(math.prod(shape))

    rows = spectra.reshape(-1, n_levels, len(offsets)).unbind(1)
    weakest = rows[min(range(n_levels), key=lambda n: trains[n].peak_ut)]
    shift = _dip(weakest, offsets) if b0_ppm is None else per_spectrum("b0_ppm", b0_ppm)
    levels = [
        Level(level, offsets, b1 or train.peak_ut, *train, shift)
        for level, b1, train in zip(rows, nominal, trains, strict=True)
    ]
    if len({level.saturation for level in levels}) == 1:  # Longer pulses can outdo stronger ones.
        rising = sorted(levels, key=lambda level: level.peak_ut)
        check_b1_order([Spectra(x.z, offsets, spectrum_status(x.z), x.b1_ut) for x in rising])
    fit = fit_levels(
        shown_level(levels).bind(model, frequency_mhz),
        levels,
        per_spectrum("t1_s", t1_s),
        per_spectrum("relative_b1", relative_b1),
        backend=backend,
    )
    check_failures(fit.status.cpu())
    check_fit(fit, levels)

    def shaped(values: Tensor) -> Tensor:
        return values.reshape((*shape, *values.shape[1:]))

    tensors = {name: shaped(v) for name, v in vars(fit).items() if isinstance(v, Tensor)}
    errors = {name: shaped(values) for name, values in fit.standard_errors.items()}
    return replace(fit, **tensors, standard_errors=errors, fitted=tuple(map(shaped, fit.fitted)))  # type: ignore[arg-type]


def _dip(z: Tensor, offsets_ppm: Tensor) -> Tensor:
    """Return where each spectrum's water dip lies, or 0 where the offsets do not show it."""
    usable, order = spectrum_status(z) == Status.OK, offsets_ppm.argsort()
    check_water_dip(z[usable], offsets_ppm)
    with suppress(InputError):
        return estimate_shift(z[:, order], offsets_ppm[order]).nan_to_num(0)
    return z.new_zeros(len(z))


def _check_units(**given: Any) -> None:
    for name, (low, high, unit) in _RANGES.items():
        if given[name] is None:
            continue
        values = as_float_tensor(given[name]).flatten()
        # A T1 map may have voxels without a value, which get a status.
        for value in values[values > 0].median()[None] if name == "t1_s" else values:
            if not low <= value <= high:
                raise InputError(
                    f"`{name}` is {value:g}. Give it in {unit}, from {low:g} to {high:g}."
                )
