"""The conventional corrections in the order of Glang et al.: B0, PCA, Z-B1.

Resampling, which the KALE paper adds, comes last.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.core.checks import b0_map_status, b1_map_status
from cestlearn.core.errors import InputError, about
from cestlearn.core.protocol import list_offsets, match_offsets
from cestlearn.core.scan import Scan, Spectra
from cestlearn.core.status import Status, blank_failed, first_failure, flag
from cestlearn.core.tensors import some_columns, some_rows
from cestlearn.preprocessing.b0 import apply_shift, estimate_shift
from cestlearn.preprocessing.b1 import correct_b1
from cestlearn.preprocessing.denoising import denoise_pca
from cestlearn.preprocessing.mean_signal import z_at
from cestlearn.preprocessing.resampling import resample
from cestlearn.preprocessing.ringing import rings
from cestlearn.preprocessing.wassr import wassr_shift

_B0_DISAGREEMENT_PPM = 0.1
_MUCH_RINGING = 0.2
_VOXELS_FOR_THE_DIP = 10_000
_NARROW_DIP = 0.6
"""Beside a narrow dip, at ±1.5 ppm, Z is back at this share of its top."""


@dataclass(frozen=True, eq=False)
class Corrected:
    """One spectrum per voxel, ready to fit."""

    spectra: Spectra
    unsmoothed: Spectra
    """The spectra before PCA and resampling, which hide the noise from standard errors."""
    b0_shift_ppm: Tensor | None
    """The mean over B1 levels, or None without B0 correction."""
    steps: tuple[str, ...]
    """What was done, in words for the report."""

    @property
    def is_smoothed(self) -> bool:
        """Whether PCA or resampling has changed the spectra."""
        return self.spectra is not self.unsmoothed


def correct(
    scan: Scan,
    levels: Sequence[Spectra],
    *,
    b0_correction: bool,
    pca: int | Literal["median"] | None,
    b1_correction: bool,
    target_b1_ut: float | None,
    resample_ppm: float | None = None,
) -> Corrected:
    """Correct the normalised `levels` on their device, and merge them at the target B1."""
    steps: list[str] = []
    shifts, shifted, corrected = [], [], []
    wassr_map = _map_from_wassr(scan, levels[0].z.device) if b0_correction else None
    for series, level in zip(scan.series, levels, strict=True):
        at = f" at {level.b1_ut:g} µT" if len(levels) > 1 else ""
        if b0_correction:
            b0_map, origin = series.b0_map_ppm, "the given map"
            if wassr_map is not None:
                b0_map, origin = wassr_map, "WASSR"
            with about(series.source):
                level, shift = _correct_b0(level, b0_map, wassr_map is not None)
            shifts.append(shift)
            steps.append(f"B0 correction from {'the water dip' if b0_map is None else origin}{at}")
        shifted.append(level)
        usable = level.status == Status.OK
        if pca is not None and usable.any():
            z = level.z.clone()
            z[usable], rank = denoise_pca(z[usable], pca)
            level = replace(level, z=z)
            steps.append(f"PCA with {rank} components{at}")
        corrected.append(level)

    if len(corrected) == 1:
        spectra, unsmoothed = corrected[0], shifted[0]
        if b1_correction and (scan.b1_map is not None or target_b1_ut is not None):
            caution("B1 is not corrected, because that needs at least two B1 levels.")
    else:
        b1_map = scan.b1_map if b1_correction else None
        corrected = _without_gaps(scan, corrected)
        with about(scan.series[0].source):
            spectra = merge_levels(corrected, b1_map, target_b1_ut)
        unsmoothed = spectra
        if pca is not None:
            unsmoothed = merge_levels(_without_gaps(scan, shifted), b1_map, target_b1_ut)
        if any(len(level.offsets_ppm) > len(spectra.offsets_ppm) for level in corrected):
            caution(
                f"Only the {len(spectra.offsets_ppm)} offsets that all B1 levels share are fitted."
            )
        action = "B1 levels interpolated" if b1_map is None else "Z-B1 correction"
        steps.append(f"{action} to {spectra.b1_ut:g} µT")
        if b1_correction and b1_map is None:
            caution("B1 is not corrected, because there is no B1 map.")
    if resample_ppm is not None:
        with about(scan.series[0].source):
            spectra = resample(spectra, resample_ppm)
        steps.append(f"Spline resampling in steps of {resample_ppm:g} ppm")
    if (spectra.status != Status.OK).any():
        spectra = replace(spectra, z=blank_failed(spectra.z, spectra.status))
    if pca is None and resample_ppm is None:
        unsmoothed = spectra
    mean_shift = torch.stack(shifts).mean(dim=0) if shifts else None
    return Corrected(spectra, unsmoothed, mean_shift, tuple(steps))


def _without_gaps(scan: Scan, levels: Sequence[Spectra]) -> list[Spectra]:
    """Take the offsets that one level has lost with a skipped frame out of all levels."""
    lost = torch.cat(
        [
            offsets[~match_offsets(offsets, level.offsets_ppm)[1]]
            for series, level in zip(scan.series, levels, strict=True)
            for offsets in [series.offsets_ppm[[number - 1 for number in series.skipped]]]
        ]
    )
    if not len(lost):
        return list(levels)
    columns = [~match_offsets(level.offsets_ppm, lost)[1] for level in levels]
    return [
        replace(level, z=level.z[:, kept], offsets_ppm=level.offsets_ppm[kept])
        for level, kept in zip(levels, columns, strict=True)
    ]


def _map_from_wassr(scan: Scan, device: torch.device) -> Tensor | None:
    if scan.wassr is None:
        return None
    with about(scan.wassr.source):
        shift = wassr_shift(scan.wassr.signal.to(device), scan.wassr.offsets_ppm)
        if shift.isnan().float().mean() > 0.5:
            raise InputError(
                "most voxels have no symmetric dip in the WASSR series. Check the mask, and that "
                "the WASSR offsets are in the order of the frames."
            )
    return shift


def _correct_b0(
    level: Spectra, b0_map_ppm: Tensor | None, from_wassr: bool
) -> tuple[Spectra, Tensor]:
    if b0_map_ppm is None:
        shift = estimate_shift(level.z, level.offsets_ppm)
        status = flag(level.status, shift.isnan(), Status.NO_WATER_DIP)
        ringing = rings(level.z, level.offsets_ppm, status == Status.OK)
        status = flag(status, ringing, Status.RINGING_DIP)
        if ringing.float().mean() > _MUCH_RINGING:
            caution(
                f"In {ringing.float().mean():.0%} of the mask the spectrum oscillates around "
                "water, as it does in liquids. The lowest Z then does not mark the B0 shift, and "
                "the shift may be wrong in the other voxels too. Give a B0 map, WASSR or WASABI."
            )
    else:
        shift = b0_map_ppm.to(level.z.device)
        status = first_failure(level.status, b0_map_status(shift))
        usable = status == Status.OK
        usable &= ~rings(level.z, level.offsets_ppm, usable)
        some = some_rows(usable.nonzero()[:, 0], _VOXELS_FOR_THE_DIP)
        _compare_with_dip(level.z[some], level.offsets_ppm, shift[some], from_wassr)
    z = apply_shift(level.z, level.offsets_ppm, shift.masked_fill(status != Status.OK, 0))
    return replace(level, z=z, status=status), shift


def _compare_with_dip(z: Tensor, offsets_ppm: Tensor, b0_map_ppm: Tensor, from_wassr: bool) -> None:
    """Catch a map that would make the spectra worse. Sign conventions differ between tools."""
    if len(z) == 0:
        return
    try:
        dip = estimate_shift(z, offsets_ppm)
    except InputError:  # The protocol skips the water line, so there is nothing to compare with.
        return
    as_given, flipped, ignored = (
        float((dip - sign * b0_map_ppm).abs().nanmedian()) for sign in (1, -1, 0)
    )
    name = "the WASSR map" if from_wassr else "the B0 map"
    if flipped < as_given / 2 and as_given > _B0_DISAGREEMENT_PPM / 2:
        remedy = "Negate the map, so that it says where the dip appears, or leave it out."
        if from_wassr:
            remedy = "Check the direction of both offset lists."
        raise InputError(f"{name} has the opposite sign to the shift of the water dip. {remedy}")
    if ignored < as_given / 4 and as_given > _B0_DISAGREEMENT_PPM / 2:
        raise InputError(
            f"the water dip is at 0 ppm already, so {name} would shift it away. If the images are "
            "B0-corrected, leave the map out. If not, check that you have not given a B1 map or a "
            "WASABI scan in its place."
        )
    # Only a narrow dip can overrule the map, since strong solutes pull a broad one aside.
    mean_z = z.mean(dim=0).double().cpu().numpy()
    beside = z_at(offsets_ppm.numpy(), mean_z, np.array([-1.5, 1.5]))
    if as_given > 2 * _B0_DISAGREEMENT_PPM and beside.min() > _NARROW_DIP * mean_z.max():
        raise InputError(
            f"{name} and the water dip typically differ by {as_given:.2f} ppm. Check that the map "
            "is of this scan, and its unit. If the frequency was adjusted in between, leave the "
            "map out, so that B0 comes from the dip."
        )
    if as_given > _B0_DISAGREEMENT_PPM:
        caution(f"The B0 map and the water dip typically differ by {as_given:.2f} ppm.")


def merge_levels(
    levels: Sequence[Spectra], b1_map: Tensor | None, target_ut: float | None
) -> Spectra:
    """Interpolate several B1 levels to one spectrum at `target_ut`, by default their mean."""
    nominal = [level.b1_ut for level in levels if level.b1_ut is not None]
    target_ut = statistics.mean(nominal) if target_ut is None else target_ut
    if not nominal[0] <= target_ut <= nominal[-1]:
        raise InputError(
            f"the target B1 of {target_ut:g} µT lies outside the acquired levels. Choose one from "
            f"{nominal[0]:g} to {nominal[-1]:g} µT."
        )
    shared = min((level.offsets_ppm for level in levels), key=len)
    z = []
    for level in levels:
        nearest, matched = match_offsets(shared, level.offsets_ppm)
        if not matched.all():
            raise InputError(
                f"the series at {level.b1_ut:g} µT lacks {list_offsets(shared[~matched])}, which "
                "another B1 level has. Check the offset lists, or fit each level by itself."
            )
        z.append(some_columns(level.z, nearest))
    relative_b1 = torch.ones_like(z[0][:, 0]) if b1_map is None else b1_map.to(z[0].device)
    status = first_failure(*(level.status for level in levels), b1_map_status(relative_b1))
    relative_b1 = relative_b1.masked_fill(status != Status.OK, 1)
    return Spectra(correct_b1(z, nominal, relative_b1, target_ut), shared, status, target_ut)
