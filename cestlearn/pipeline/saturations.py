"""How each B1 level was saturated, from the pool file, a Pulseq file, the header or an option."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cestlearn.core.errors import InputError, listed
from cestlearn.core.header import Header
from cestlearn.io.pulse_trains import Train, read_trains
from cestlearn.physics.saturation import Saturation, StatedSaturation

_SAME_LENGTH, _SAME_B1 = 0.03, 0.1
_IN_POOL_FILE = "under 'saturation' in the pool file"


class Acquired(NamedTuple):
    """What is known of one B1 level."""

    b1_ut: float | None
    sequence: Path | None = None
    header: Header = Header()
    m0_ppm: float | None = None
    """The offset of its M0 frames, or None if M0 is not known to be saturated."""


def trains_of(
    levels: Sequence[Acquired], stated: StatedSaturation, saturation_s: float | None
) -> list[Train]:
    """Return each level's peak B1 and saturation, or refuse with what is missing."""
    paths = [None if stated.train else stated.sequence or level.sequence for level in levels]
    files = {path: read_trains(path) for path in set(paths) if path}
    trains = []
    for number, (level, path) in enumerate(zip(levels, paths, strict=True)):
        if path is None:
            saturation = _described(level, stated.train, saturation_s)
            peak_ut = _peak_ut(level, saturation, stated.b1_is)
        else:
            sharing = [n for n, other in enumerate(paths) if other == path]
            peak_ut, saturation = _played(path, files[path], levels, sharing, number)
            if level.b1_ut and (stated.b1_is or len(sharing) > len(files[path])):
                peak_ut = _peak_ut(level, saturation, stated.b1_is)
            else:
                _check_nominal(level, path, Train(peak_ut, saturation))
        if saturation_s and not math.isclose(
            saturation_s, saturation.duration_s, rel_tol=_SAME_LENGTH, abs_tol=saturation.gap_s
        ):
            raise InputError(
                f"`saturation_s` is {saturation_s:g} s, but {path or 'the pool file'} has "
                f"{saturation}. Leave `saturation_s` out."
            )
        trains.append(Train(peak_ut, replace(saturation, **dict(stated.timing))))  # type: ignore[arg-type]
    return trains


def _described(level: Acquired, train: Saturation | None, saturation_s: float | None) -> Saturation:
    """Return the saturation of a level that has no sequence file."""
    header = level.header
    if train is None:
        if not (length_s := saturation_s or header.saturation_s):
            raise InputError(
                "a Bloch-McConnell fit needs the saturation time, which the scan does not state. "
                f"Give `saturation_s` for continuous wave, or describe the pulses {_IN_POOL_FILE}."
            )
        if header.pulse_s and header.pulse_s < (1 - _SAME_LENGTH) * (header.saturation_s or 0):
            raise InputError(
                f"the scan was saturated by pulses of {1000 * header.pulse_s:g} ms, whose shape it "
                f"does not state. Name their Pulseq file, or describe them, {_IN_POOL_FILE}."
            )
        train = Saturation(length_s)
    return replace(
        train, recovery_s=header.recovery_s, m0_recovery_s=header.m0_recovery_s, m0_ppm=level.m0_ppm
    )


def _played(
    path: Path, trains: list[Train], levels: Sequence[Acquired], sharing: list[int], number: int
) -> Train:
    """Return the one of a file's `trains` that a level has. `sharing` levels name the file."""
    if len(trains) == 1:
        return trains[0]
    if len(trains) == len(sharing):
        return trains[sorted(sharing, key=lambda n: levels[n].b1_ut or 0).index(number)]
    if peak_ut := levels[number].header.peak_b1_ut:
        return min(trains, key=lambda train: abs(train.peak_ut - peak_ut))
    peaks = listed([f"{train.peak_ut:.3g}" for train in trains])
    raise InputError(
        f"{path}: it has {len(trains)} B1 levels, with peaks of {peaks} µT, and the spectra have "
        f"{len(sharing)}. Give the spectra of every level."
    )


def _peak_ut(level: Acquired, saturation: Saturation, b1_is: str | None) -> float:
    """Return the peak that a level's nominal B1 stands for."""
    if level.b1_ut is None:
        raise InputError(
            "a Bloch-McConnell fit needs the B1 of the saturation, which the scan does not state. "
            "Give `b1_ut`, with one value for each level."
        )
    if b1_is is None and saturation.is_shaped:
        raise InputError(
            f"the pulses are shaped, so a B1 of {level.b1_ut:g} µT can be their peak, their mean "
            f"or the RMS over the train. Write 'b1_is: peak', mean or rms {_IN_POOL_FILE}, or give "
            "each level its own Pulseq file."
        )
    return level.b1_ut / saturation.share_of_peak(b1_is or "peak")


def _check_nominal(level: Acquired, path: Path, train: Train) -> None:
    lowest = train.peak_ut * min(map(train.saturation.share_of_peak, ("mean", "rms")))
    if level.b1_ut and not (1 - _SAME_B1) * lowest <= level.b1_ut <= (1 + _SAME_B1) * train.peak_ut:
        raise InputError(
            f"{path}: its pulses have a peak of {train.peak_ut:.3g} µT, which does not suit the "
            f"level of {level.b1_ut:g} µT. Give the file that was played, or write 'b1_is: peak', "
            f"mean or rms {_IN_POOL_FILE} to scale its pulses to the level."
        )
