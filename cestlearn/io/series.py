"""One series' whole images with their offsets, and the repeats that the user chose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isclose
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.errors import InputError, about, listed
from cestlearn.core.header import SAME_FREQUENCY, Header
from cestlearn.core.protocol import match_offsets
from cestlearn.core.registry import implementation
from cestlearn.core.repeats import Repeats
from cestlearn.core.scan import Placement
from cestlearn.io.arrays import read_array
from cestlearn.io.images import Image, check_size
from cestlearn.io.offsets import in_ppm, read_offset_source, where_to_find
from cestlearn.io.sidecars import read_sidecar
from cestlearn.io.sources import Source, parsing, sidecar_of, source_format, split_source
from cestlearn.settings.scans import Reading

_SAME_B1 = 0.05
_OVERRIDE = "Leave that option out or, if the header is wrong, add `override_header=True`."


@dataclass(frozen=True, eq=False)
class Stack:
    """The whole images of one series, with the offset of each frame."""

    source: str
    """What messages call it."""
    images: Tensor
    """(x, y, z, frames), one repeat after the other."""
    placement: Placement | None
    offsets_ppm: Tensor
    """The offsets of one repeat."""
    header: Header

    @property
    def n_repeats(self) -> int:
        """The number of times that the images run through the offsets."""
        return self.images.shape[3] // len(self.offsets_ppm)

    def check_one_reading(self) -> None:
        """Refuse a sequence file for another frequency, unless the user has said how it ran."""
        header = self.header
        if header.played_per_listed != 1:
            raise InputError(
                f"{self.source}: the sequence file was made for {header.design_frequency_mhz:g} "
                f"MHz, and the scanner ran at {header.frequency_mhz:g} MHz. If the scanner played "
                f"this very file, its 3.5 ppm fell on {3.5 * header.played_per_listed:.2f} ppm: "
                "add `offset_unit='hz'`. If the sequence was made again for this scanner, add "
                "`offset_unit='ppm'`."
            )

    def by_level(self, b1_ut: float | None = None) -> list["Stack"]:
        """Split a sequence with several B1 levels into them, or return only that at `b1_ut`."""
        levels, header = self.header.levels, self.header
        if not levels:
            return [self]
        if b1_ut:
            levels = (min(levels, key=lambda level: abs(level.b1_ut - b1_ut)),)
            if _differs(levels[0].b1_ut, b1_ut, _SAME_B1):
                raise InputError(
                    f"{self.source}: `b1_ut` is {b1_ut:g}, but the sequence has the levels "
                    f"{listed([f'{level.b1_ut:g}' for level in header.levels])} µT. Choose one of "
                    "them, or leave that option out to use all."
                )
        stacks, repeats = [], self.images.unflatten(3, (self.n_repeats, -1))
        for level in levels:
            frames = list(level.frames)
            own = replace(
                header,
                offsets=tuple(header.offsets[frame] for frame in frames),
                m0_frames=tuple(n for n, f in enumerate(frames, 1) if f + 1 in header.m0_frames),
                b1_ut=level.b1_ut,
                peak_b1_ut=level.peak_b1_ut,
                levels=(),
            )
            images, offsets_ppm = repeats[..., frames].flatten(3), self.offsets_ppm[frames]
            source = f"{self.source} at {level.b1_ut:g} µT"
            stacks.append(Stack(source, images, self.placement, offsets_ppm, own))
        return stacks

    def repeat_numbers(self, choice: Repeats | None) -> list[int]:
        """Return the repeats that the user chose, counted from 0."""
        if isinstance(choice, tuple):
            if max(choice) > self.n_repeats:
                raise InputError(
                    f"{self.source}: there is no repeat {max(choice)}. Count from 1 to "
                    f"{self.n_repeats}."
                )
            return [number - 1 for number in choice]
        if choice == "each":
            raise InputError(
                f"{self.source}: training cannot take each repeat as a subject, since the same "
                "subject would be both trained on and held out. Choose average, or the numbers of "
                "the repeats."
            )
        if choice is None and self.n_repeats > 1:
            raise InputError(
                f"{self.source}: the images hold {self.n_repeats} times as many frames as the "
                f"{len(self.offsets_ppm)} offsets. If those are repeats or time points, choose "
                "with `repeats='average'`, `repeats='each'` or `repeats=[1, 2]` (or the table's "
                "repeats column). If not, list every frame's offset."
            )
        return list(range(self.n_repeats))


def pick_repeats(images: Tensor, n_frames: int, numbers: Sequence[int]) -> Tensor:
    """Return the repeats `numbers` of images (x, y, z, frames) with `n_frames` in each repeat."""
    if list(numbers) == list(range(images.shape[3] // n_frames)):
        return images
    return images.unflatten(3, (-1, n_frames))[:, :, :, list(numbers)].flatten(3)


def average_repeats(images: Tensor, n_frames: int) -> Tensor:
    """Average the repeats to (x, y, z, n_frames).

    A voxel that one repeat lacks is set to zero, as its zeros would dilute the other repeats.
    """
    if images.shape[3] == n_frames:
        return images
    repeats = images.unflatten(3, (-1, n_frames))
    mean = repeats.mean(dim=3)
    holes = (repeats == 0).any(dim=3) & (mean > mean.amax(dim=3, keepdim=True) / 2)
    return mean.masked_fill(holes.any(dim=3, keepdim=True), 0)


def read_described(images: Source) -> Image:
    """Read images, and add to their header what their sidecar says."""
    array, sidecar = read_array(images), sidecar_of(images)
    return replace(array, header=read_sidecar(sidecar).over(array.header)) if sidecar else array


def read_stack(
    images: Source,
    offsets: Source | None,
    reading: Reading,
    known_ppm: Sequence[float] = (),
    array: Image | None = None,
    option: str = "offsets",
    b1_ut: float | None = None,
) -> Stack:
    """Read a series' images and offsets. Refuse options that contradict the images' header.

    `array` is the images, if they have been read already. `option` names the offsets' argument.
    `b1_ut` is the nominal B1 that the user has given.
    """
    unit, frequency_mhz = reading.offset_unit, reading.frequency_mhz
    of_list = read_offset_source(offsets, unit) if offsets else Header()
    array = array or read_described(images)
    source = f"{images} with {offsets}" if offsets else str(images)
    header = of_list.over(array.header)
    scanner_mhz = array.header.frequency_mhz or of_list.frequency_mhz
    header = replace(header, frequency_mhz=frequency_mhz or scanner_mhz)
    if not header.offsets:
        raise InputError(f"{images}: the offsets are not in the images. {where_to_find(option)}")
    if option != "wasabi_offsets":  # A WASABI series shows by itself which reading holds.
        header = _in_chosen_unit(header, unit)
    with about(offsets or images):
        offsets_ppm = in_ppm(header, unit, header.frequency_mhz, known_ppm)
        if max(header.m0_frames, default=0) > len(offsets_ppm):
            raise InputError(f"m0_frames must count from 1 to {len(offsets_ppm)}.")
    with about(source):
        values = _as_frames(array, len(offsets_ppm)).astype(np.float32, copy=False)
        _check_repeats_follow_each_other(values, len(offsets_ppm))
    other_list = offsets and _lists_other_offsets(
        array.header, offsets_ppm, header, reading.m0_frames
    )
    if not reading.override_header:
        with about(images):
            _check_agrees("`frequency_mhz`", frequency_mhz, scanner_mhz, SAME_FREQUENCY)
            _check_agrees("`b1_ut`", b1_ut, header.b1_ut, _SAME_B1)
            if other_list:
                raise InputError(f"the header lists other offsets than {offsets}. {_OVERRIDE}")
    if not other_list and not header.m0_frames and len(array.header.offsets) == len(offsets_ppm):
        header = replace(header, m0_frames=array.header.m0_frames)
    return Stack(source, torch.from_numpy(values), array.placement, offsets_ppm, header)


def check_before_reading(images: Source, offsets: Source | None, unit: str | None) -> None:
    """Refuse what shows without reading the voxels: a bad list, or one that fits no axis."""
    kind, sidecar = source_format(images), sidecar_of(images)
    header = read_sidecar(sidecar) if sidecar else Header()
    header = read_offset_source(offsets, unit) if offsets else header
    if kind and kind.read_shape:
        path = split_source(str(images))[0]
        with parsing(path, kind.name):
            shape = implementation(kind.read_shape)(path)
        check_size(path, shape)
        if header.offsets:
            with about(f"{images} with {offsets}" if offsets else images):
                _as_frames(Image(np.broadcast_to(False, shape)), len(header.offsets))


def _lists_other_offsets(
    own: Header, offsets_ppm: Tensor, used: Header, m0_frames: Sequence[int]
) -> bool:
    """Tell whether the images' `own` header disagrees with `offsets_ppm` on a saturated frame."""
    if not own.offsets:
        return False
    scale = (used.frequency_mhz or 1) if own.offset_unit == "hz" else 1
    stated = offsets_ppm.new_tensor(own.offsets) / scale
    if len(stated) != len(offsets_ppm):
        return not match_offsets(offsets_ppm, stated)[1].all()
    saturated = offsets_ppm.abs() < 50
    saturated[[number - 1 for number in m0_frames if number <= len(stated)]] = False
    return bool(((stated - offsets_ppm).abs() > 0.05)[saturated].any())


def _differs(first: float | None, second: float | None, tolerance: float) -> bool:
    return bool(first and second and not isclose(first, second, rel_tol=tolerance))


def _check_agrees(name: str, given: float | None, stated: float | None, tolerance: float) -> None:
    if _differs(given, stated, tolerance):
        raise InputError(f"{name} is {given:g}, but the header says {stated:g}. {_OVERRIDE}")


def _in_chosen_unit(header: Header, unit: str | None) -> Header:
    """Take a sequence file that was made for another frequency by its Hz or its ppm, as chosen."""
    if unit is None or header.played_per_listed == 1:
        return header
    scale = header.played_per_listed if unit == "hz" else 1
    offsets = tuple(offset * scale for offset in header.offsets)
    return replace(header, offsets=offsets, design_frequency_mhz=header.frequency_mhz)


def _as_frames(array: Image, n_offsets: int) -> NDArray[Any]:
    """Reshape images to (x, y, z, frames). An axis after that of the offsets counts repeats."""
    values, shape = array.values, array.values.shape
    while values.ndim > 1 and values.shape[-1] == 1 and n_offsets > 1:
        values = values[..., 0]
    if values.ndim > 4:  # Some converters put the frames on NIfTI's fifth axis.
        values = values.squeeze(tuple(i for i in range(3, values.ndim - 1) if shape[i] == 1))
    has_slices = array.placement and values.ndim == 4 and values.shape[3] % n_offsets == 0
    if values.ndim > 3 and values.shape[-2] == n_offsets != values.shape[-1] and not has_slices:
        values = values.swapaxes(-1, -2).reshape(*values.shape[:-2], -1)
    elif values.ndim == 5 and values.shape[3] == n_offsets:
        values = values.swapaxes(3, 4).reshape(*values.shape[:3], -1)
    if not 1 <= values.ndim <= 4:
        raise InputError(f"the images have shape {shape}. Save them as (x, y, z, frames).")
    if values.shape[-1] % n_offsets or not values.size:
        remedy = "List one offset for each frame, M0 frames included (as -300 ppm)."
        if n_offsets in shape:
            remedy = f"Save one series with the axis of length {n_offsets} last."
        if shape[-1] == 1:
            remedy = "For DICOM, name the series' folder, and not one of its files."
        raise InputError(
            f"the images of shape {shape} have {values.shape[-1]} frames on their last axis, but "
            f"there are {n_offsets} offsets. {remedy}"
        )
    return values.reshape(*values.shape[:-1], *[1] * (4 - values.ndim), -1)


def _check_repeats_follow_each_other(values: NDArray[np.float32], n_offsets: int) -> None:
    if values.shape[3] == n_offsets or n_offsets == 1:
        return
    signal = values.sum(axis=(0, 1, 2), where=np.isfinite(values))
    repeats = signal.reshape(-1, n_offsets)
    # Repeats may differ in size or gain, as masked animals do.
    scaled = repeats * signal.mean() / repeats.mean(axis=1, keepdims=True).clip(1e-30)
    whole_lists = scaled.std(axis=0).mean()
    in_place = signal.reshape(n_offsets, -1).std(axis=1).mean()
    if in_place < whole_lists / 2:
        raise InputError(
            f"the images have {values.shape[3]} frames for {n_offsets} offsets, and do not repeat "
            "the list as a whole. List one offset for each frame."
        )
