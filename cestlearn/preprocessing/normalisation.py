"""From raw frames to Z-spectra."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.checks import MAX_B0_SHIFT_PPM, check_water_dip, spectrum_status
from cestlearn.core.errors import InputError
from cestlearn.core.precision import full_precision
from cestlearn.core.scan import Series, ShortScanFrames, Spectra
from cestlearn.core.schedule import Frame, SeriesPlan
from cestlearn.core.status import Status, first_failure, flag
from cestlearn.core.tensors import some_columns, some_rows
from cestlearn.core.threads import by_batches

M0_MIN_OFFSET_PPM = 150.0
BASELINE_OFFSET_PPM = 100.0
_BASELINE_TOLERANCE_PPM = 5.0
# The largest Z of a typical voxel. Strong saturation over a narrow range gives the low end.
_TYPICAL_TOP = (0.3, 1.3)
_BRIGHT_Z = 0.7
_DARK_M0 = 0.5
_VOXELS_FOR_CHECKS = 10_000
_VOXELS_PER_BATCH = 4096


@full_precision()
def normalise(series: Series, method: str = "auto", m0_frames: Sequence[int] = ()) -> Spectra:
    """Divide by the reference signal in acquisition order, then sort and average repeats.

    `method` is "auto" (M0 from a file or from frames, else data that look normalised already),
    "baseline" (the frames at -100 and +100 ppm) or "none". `m0_frames` counts from 1 and adds to
    the frames at 150 ppm or more. M0 frames are never part of the result.
    """
    short_scan = series.short_scan
    kept, is_m0 = kept_frames(series), m0_frames_of(series, m0_frames)
    reference, spread = _reference_signal(series, method, is_m0 & kept)
    unused = is_m0 | ~kept

    def divided(signal: Tensor, own: Tensor) -> Tensor:
        return some_columns(signal / (own if spread is None else own @ spread), ~unused)

    if reference is None:
        frames = some_columns(series.signal, ~unused)
    else:
        frames = by_batches(divided, _VOXELS_PER_BATCH, series.signal, reference)
    frame_offsets = series.offsets_ppm[~unused]
    z, offsets_ppm = _average_repeats(frames, frame_offsets)

    status = torch.zeros(len(z), dtype=torch.uint8)
    if series.left_view is not None:
        status = flag(status, series.left_view, Status.LEFT_VIEW)
    if reference is not None:
        status = flag(status, (reference <= 0).any(dim=1), Status.NO_SIGNAL)
    # A shortened scan may have so few frames that they are equal by chance.
    with_m0 = torch.column_stack([z, z.any(dim=1)]) if short_scan else z
    status = first_failure(status, spectrum_status(with_m0))
    # Other tools fill with zeros where motion took a voxel out of the field of view.
    bright = _some(frames, status == Status.OK).mean(dim=0) > 0.5
    off_water = bright | (frame_offsets.abs() > MAX_B0_SHIFT_PPM)
    dropped = torch.zeros_like(status, dtype=torch.bool)
    voxels, zeros = np.divmod(np.flatnonzero(frames.numpy() == 0), frames.shape[1])
    dropped[voxels[off_water.numpy()[zeros]]] = True
    status = flag(status, dropped, Status.NO_SIGNAL)
    measured = _some(z, (status == Status.OK) | (status == Status.OUT_OF_RANGE))
    if len(measured) == 0:
        raise InputError(
            "no voxel of the mask has a usable spectrum: each is flat, holds NaN or has an M0 of "
            "zero. Check the mask, and look for an empty frame."
        )
    # It may also have dark frames only, which these checks would take for a mistake.
    shows_top = short_scan is None or short_scan.typical_top >= _BRIGHT_Z
    if shows_top and reference is None and method == "auto":
        _check_looks_normalised(measured, offsets_ppm)
    _check_scale(measured, offsets_ppm, short_scan, series.m0 is None and reference is not None)
    check_water_dip(measured, offsets_ppm, series.b0_map_ppm)
    if shows_top:
        _check_no_m0_at_water(_some(frames, status == Status.OK), series.offsets_ppm, unused)
    return Spectra(z, offsets_ppm, status, series.b1_ut)


def _some(rows: Tensor, among: Tensor) -> Tensor:
    """Return enough of the rows `among` to judge the scan by."""
    return rows[some_rows(among.nonzero()[:, 0], _VOXELS_FOR_CHECKS)]


def kept_frames(series: Series) -> Tensor:
    """Return which frames (n_frames,) are not left out."""
    kept = torch.ones_like(series.offsets_ppm, dtype=torch.bool)
    if max(series.skipped, default=0) > len(kept):
        raise InputError(f"there is no frame {max(series.skipped)}. Count from 1 to {len(kept)}.")
    kept[[number - 1 for number in series.skipped]] = False
    if series.skipped and not kept[series.offsets_ppm.abs() < M0_MIN_OFFSET_PPM].any():
        raise InputError("`skip_frames` leaves no saturated frame. Skip fewer frames.")
    return kept


def m0_frames_of(series: Series, numbers: Sequence[int]) -> Tensor:
    """Return which frames (n_frames,) of a full or a shortened series are M0."""
    if series.short_scan:
        return series.short_scan.is_m0
    return find_m0_frames(series.offsets_ppm, numbers)


def plan_of(
    offsets_ppm: Tensor,
    b1_ut: float | None,
    method: str = "auto",
    m0_frames: Sequence[int] = (),
    m0_file: bool = False,
) -> SeriesPlan:
    """Say what each frame of a series is for, when `normalise` gets these settings."""
    is_m0 = find_m0_frames(offsets_ppm, m0_frames)
    normalises = _baseline_frames(offsets_ppm) if method == "baseline" else is_m0 & (not m0_file)
    columns = (_rounded(offsets_ppm).tolist(), is_m0.tolist(), normalises.tolist())
    frames = tuple(Frame(*row) for row in zip(*columns, strict=True))
    return SeriesPlan(b1_ut, frames, m0_file and method == "auto")


def numbered_frames(offsets_ppm: Tensor, numbers: Sequence[int]) -> Tensor:
    """Return which frames (n_frames,) have one of the `numbers`, counted from 1."""
    return torch.tensor([number in numbers for number in range(1, len(offsets_ppm) + 1)])


def counts_as_m0(offsets_ppm: Tensor, numbers: Sequence[int]) -> Tensor:
    """Return which frames are M0: those far from water, and the `numbers`, counted from 1."""
    return numbered_frames(offsets_ppm, numbers) | (offsets_ppm.abs() >= M0_MIN_OFFSET_PPM)


def find_m0_frames(offsets_ppm: Tensor, numbers: Sequence[int]) -> Tensor:
    """Return which frames count as M0, and refuse `numbers` that do not suit the series."""
    is_m0 = counts_as_m0(offsets_ppm, numbers)
    for number in numbers:
        if not 1 <= number <= len(is_m0):
            raise InputError(f"there is no frame {number} for M0. Count from 1 to {len(is_m0)}.")
    if is_m0.all():
        raise InputError("every frame counts as M0. Check that the offsets are in ppm.")
    return is_m0


def _reference_signal(
    series: Series, method: str, is_m0: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    """Return the signal (n_voxels, n) to divide by, and any matrix that spreads it over frames."""
    if method == "none":
        return None, None
    if method == "baseline":
        anchors = _baseline_frames(series.offsets_ppm * kept_frames(series))
        return _interpolate_over_frames(series, anchors)
    if series.m0 is not None or not is_m0.any():
        return series.m0, None
    _check_m0_is_bright(some_rows(series.signal, _VOXELS_FOR_CHECKS), is_m0)
    return _interpolate_over_frames(series, is_m0)


def _near_baseline(offsets_ppm: Tensor) -> Tensor:
    return (offsets_ppm.abs() - BASELINE_OFFSET_PPM).abs() <= _BASELINE_TOLERANCE_PPM


def has_baseline(offsets_ppm: Tensor) -> bool:
    """Say whether there are frames at both -100 and +100 ppm."""
    return len(offsets_ppm[_near_baseline(offsets_ppm)].sign().unique()) == 2


def _baseline_frames(offsets_ppm: Tensor) -> Tensor:
    if not has_baseline(offsets_ppm):
        raise InputError(
            "baseline normalisation needs frames at -100 and +100 ppm. Normalise by M0."
        )
    return _near_baseline(offsets_ppm)


def _interpolate_over_frames(series: Series, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Follow the scanner's drift: linear between the anchor frames, constant outside them.

    A shortened series' frames keep their places, so each gets the mix that it got in training.
    """
    frames = series.short_scan.positions.numpy() if series.short_scan else np.arange(len(anchors))
    known = frames[anchors.numpy()]
    weights = np.stack([np.interp(frames, known, unit) for unit in np.eye(len(known))])
    return some_columns(series.signal, anchors), torch.from_numpy(weights).to(series.signal)


def _rounded(offsets_ppm: Tensor) -> Tensor:
    return offsets_ppm.double().round(decimals=4) + 0.0  # Adding zero turns -0.0 into 0.0.


def _average_repeats(z: Tensor, offsets_ppm: Tensor) -> tuple[Tensor, Tensor]:
    distinct, column, counts = _rounded(offsets_ppm).unique(return_inverse=True, return_counts=True)
    if len(distinct) == len(column):
        is_sorted = distinct.equal(_rounded(offsets_ppm))
        return (z if is_sorted else some_columns(z, column.argsort())), distinct
    total = z.new_zeros(len(z), len(distinct)).index_add(1, column, z)
    return total / counts.to(z), distinct


def _check_looks_normalised(z: Tensor, offsets_ppm: Tensor) -> None:
    """Refuse raw images. Even if they are scaled to 0..1, they keep their shading and anatomy."""
    low, typical, high = np.percentile(z.amax(dim=1).numpy(), [15, 50, 85])
    reaches_baseline = offsets_ppm.abs().max() >= 40
    least, evenness = (0.8, 0.85) if reaches_baseline else (_TYPICAL_TOP[0], 0.7)
    if least <= typical <= _TYPICAL_TOP[1] and low >= evenness * high:
        return
    baseline = " Or use the ±100 ppm frames with `normalisation='baseline'`."
    raise InputError(
        f"the data look raw (voxels peak at {low:.3g} to {high:.3g}), but there is no M0. Give an "
        "M0 image with `m0` or the table's m0 column, or name the M0 frames with `m0_frames`."
        f"{baseline if has_baseline(offsets_ppm) else ''} If they are Z-spectra from 0 to 1 "
        "already, use `normalisation='none'`."
    )


def _check_m0_is_bright(signal: Tensor, is_m0: Tensor) -> None:
    """Refuse a dark M0 frame. One that is listed at 0 ppm is easily acquired with saturation."""
    brightness = (signal[:, is_m0] / signal.amax(dim=1, keepdim=True)).nanmedian(dim=0).values
    if numbers := (is_m0.nonzero()[brightness < _DARK_M0, 0] + 1).tolist():
        raise InputError(
            f"frame {numbers[0]} counts as M0, but is much darker than other frames. Check the "
            "order of the offsets, and which frames are M0."
        )


def _check_no_m0_at_water(frames: Tensor, offsets_ppm: Tensor, is_m0: Tensor) -> None:
    """Refuse a bright frame at 0 ppm, as many lists mark a frame without saturation as 0."""
    at_zero = offsets_ppm[~is_m0] == 0
    if len(frames) == 0 or at_zero.all():
        return
    brightness = (frames / frames[:, ~at_zero].amax(dim=1, keepdim=True)).median(dim=0).values
    numbers = ((~is_m0).nonzero()[at_zero, 0] + 1)[brightness[at_zero] > 0.9].tolist()
    beside = brightness[~at_zero & (offsets_ppm[~is_m0].abs() <= 0.3)]
    is_off_resonance = len(beside) > 0 and beside.min() > 0.8
    if numbers and not is_off_resonance:
        raise InputError(
            f"frame {numbers[0]} is listed at 0 ppm but is not saturated. If it is an M0 frame, "
            "list it as -300 ppm, or name it with `m0_frames`."
        )


def _check_scale(
    z: Tensor, offsets_ppm: Tensor, short_scan: ShortScanFrames | None, m0_in_series: bool
) -> None:
    typical = float(z.amax(dim=1).median())
    # M0 frames share the scale of their series, so only strong saturation makes Z low there.
    usual, least = 1.0, _TYPICAL_TOP[0] / (6 if m0_in_series else 1)
    if offsets_ppm.abs().max() >= 90:
        least = 0.7
    elif short_scan is not None:
        usual, least = short_scan.typical_top, short_scan.typical_top / 2
    if not least <= typical <= _TYPICAL_TOP[1]:
        raise InputError(
            f"after normalisation the spectra peak at about {typical:.3g}, not near {usual:.2g}. "
            "Give an M0 on the scale of the images, and none for images that are normalised "
            "already. Divide Z in per cent by 100. Check the mask too."
        )
