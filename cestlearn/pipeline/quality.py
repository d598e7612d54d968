"""Gather a scan's quality for its report, and turn what stands out into cautions."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch

from cestlearn.core.cautions import (
    caution,
)
from cestlearn.core.errors import InputError
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.scan import ParameterMaps, Scan, Spectra
from cestlearn.core.status import Status, first_failure
from cestlearn.core.tensors import some_rows
from cestlearn.evaluation.quality import (
    DIP_SHIFT,
    FrameSummary,
    Quality,
    QualityRow,
    shares_at_bounds,
)
from cestlearn.io.output_folders import QUALITY
from cestlearn.io.writers import write_records
from cestlearn.physics.signal_model import SignalModel
from cestlearn.plot.slices import Slicer
from cestlearn.preprocessing.b0 import estimate_shift
from cestlearn.preprocessing.noise import noise_of
from cestlearn.preprocessing.normalisation import m0_frames_of
from cestlearn.preprocessing.suspects import suspect_frames

_VOXELS_FOR_CHARTS = 20_000


def assess(
    scan: Scan,
    levels: Sequence[Spectra],
    m0_frames: Sequence[int],
    maps: ParameterMaps | None = None,
    table: SignalModel | None = None,
) -> Quality:
    """Gather a scan's quality, and caution about what stands out.

    `maps` are predicted, or fitted with `table`, and then hold the residual too.
    """
    first, known = scan.series[0], {} if maps is None else maps.by_name
    shown = {
        B0_SHIFT: known.get(B0_SHIFT, first.b0_map_ppm),
        DIP_SHIFT: _dip_shift(scan, levels),
        "b1_map": scan.b1_map,
        "noise": noise_of(levels[0].z, levels[0].offsets_ppm),
        "residual": None if table is None else known.get("residual"),
    }
    if m0_images := list(scan.provenance.m0_images.values()):
        backdrop = torch.stack(m0_images).mean(dim=0)
    else:
        backdrop = scan.grid.to_volume(first.signal[:, first.offsets_ppm.abs().argmax()], fill=0)
    frames = []
    for series, level in zip(scan.series, levels, strict=True):
        signal = some_rows(series.signal, _VOXELS_FOR_CHARTS).nanmean(dim=0)
        suspects = suspect_frames(series, level, m0_frames)
        facts = (
            series.header,
            m0_frames_of(series, m0_frames),
            series.m0 is not None,
            len(series.skipped),
        )
        frames.append(
            FrameSummary(series.b1_ut, series.offsets_ppm, signal / signal.max(), suspects, *facts)
        )
    quality = Quality(
        scan.subject,
        scan.grid,
        backdrop,
        {n: v.clone() for n, v in shown.items() if v is not None and v.isfinite().any()},
        first_failure(*(level.status for level in levels)) if maps is None else maps.status,
        shares_at_bounds(maps, table) if maps and table else {},
        frames,
        scan.provenance.tracks,
    )
    _check(quality)
    return quality


def _dip_shift(scan: Scan, levels: Sequence[Spectra]) -> torch.Tensor | None:
    """Locate the water dip in the slice that the report shows, to check a B0 map against."""
    if (scan.series[0].b0_map_ppm is None and scan.wassr is None) or not scan.grid.is_image:
        return None
    slicer, shift = Slicer(scan.grid), torch.full((scan.grid.n_voxels,), torch.nan)
    rows = scan.grid.mask.nonzero()[:, slicer.axis] == slicer.index
    rows &= first_failure(*(level.status for level in levels)) == Status.OK
    if rows.any():
        with suppress(InputError):  # The protocol skips the water line.
            each = [estimate_shift(level.z[rows], level.offsets_ppm) for level in levels]
            shift[rows] = torch.stack(each).mean(dim=0).float()
    return shift


def _check(quality: Quality) -> None:
    for series in quality.frames:
        if series.suspects:
            at = f" at {series.b1_ut:g} µT" if len(quality.frames) > 1 else ""
            caution(
                f"Suspect frames{at}: {', '.join(series.described_suspects)}. They stand out from "
                "their neighbours, as an artefact or a very sharp peak does."
            )
    if (noise := quality.row.noise) > 0.1:
        caution(f"The noise is {noise:.0%} of M0. Check the mask, and the offsets' order.")
    inside = quality.backdrop[quality.grid.mask].nan_to_num(0)
    bright = torch.kthvalue(inside, 1 + 9 * (len(inside) - 1) // 10).values
    dark = float((inside < 0.05 * bright).float().mean())
    if dark > 0.1:
        caution(f"{dark:.0%} of the mask has next to no signal. Check that the mask fits.")


def write_quality(folder: Path, qualities: Sequence[Quality]) -> None:
    """Write `quality.csv`, if any subject is a scan."""
    if qualities:
        write_records(folder / QUALITY, QualityRow, [quality.row for quality in qualities])
