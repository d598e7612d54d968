"""The inputs of a model, and how a scan becomes its input matrix."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from cestlearn.core.checks import b1_map_status
from cestlearn.core.errors import ProtocolError
from cestlearn.core.scan import Scan, Spectra
from cestlearn.core.status import first_failure

FRAME = "frame"
B1_MAPS = ("b1_map", "b1_readout_map")
OFFSET_TOLERANCE_PPM = 0.006
"""Covers a list that was typed with two decimals."""
_SAME_FIELD = 0.06
"""Scanners of one nominal field differ by up to 4%, as 123.3 and 127.7 MHz at 3 T do."""
_REMEDY = "A model works with one protocol only, so use scans that share it."


@dataclass(frozen=True)
class Input:
    """One column of the input matrix: a normalised frame, one of `B1_MAPS`, or `column_N`."""

    kind: str
    offset_ppm: float | None = None
    b1_ut: float | None = None


@dataclass(frozen=True)
class Protocol:
    """The columns of the input matrix: the B1 maps, then each level's frames by rising offset."""

    inputs: tuple[Input, ...]

    @classmethod
    def of(cls, scan: Scan, levels: Sequence[Spectra]) -> Self:
        """Return the protocol of a scan and its normalised `levels`."""
        maps = [Input(name) for name in B1_MAPS if getattr(scan, name) is not None]
        frames = [
            Input(FRAME, offset, level.b1_ut)
            for level in levels
            for offset in level.offsets_ppm.tolist()
        ]
        return cls((*maps, *frames))

    @property
    def levels(self) -> dict[float | None, dict[int, float]]:
        """For each B1 level, the offset of each of its input columns."""
        levels: dict[float | None, dict[int, float]] = {}
        for column, entry in enumerate(self.inputs):
            if entry.offset_ppm is not None:
                levels.setdefault(entry.b1_ut, {})[column] = entry.offset_ppm
        return levels

    @property
    def is_frame(self) -> Tensor:
        """For each input, whether it is known to be a Z value."""
        return torch.tensor([entry.kind == FRAME for entry in self.inputs])

    def at(self, columns: Sequence[int]) -> list[Input]:
        """Return the inputs of these columns."""
        return [self.inputs[column] for column in columns]

    def input_matrix(
        self, scan: Scan, levels: Sequence[Spectra], columns: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        """Return the inputs `columns` of a scan (n_voxels, n_columns), and each voxel's status.

        The scan may lack other inputs, but a frame from outside the protocol shows that it was
        acquired another way.
        """
        available: dict[int, Tensor] = {}
        for level in levels:
            available |= self._frames_by_column(level, n_levels=len(levels))
        statuses = [level.status for level in levels]
        for column in columns:
            kind = self.inputs[column].kind
            if kind in B1_MAPS and (b1_map := getattr(scan, kind)) is not None:
                available[column] = b1_map
                statuses.append(b1_map_status(b1_map))
        if missing := [self.inputs[column] for column in columns if column not in available]:
            raise lacking(missing, whole=len(columns) == len(self.inputs))
        return torch.stack([available[c] for c in columns], dim=1), first_failure(*statuses)

    def _frames_by_column(self, level: Spectra, n_levels: int) -> dict[int, Tensor]:
        offsets = self.levels[self.matching_level(level.b1_ut, n_levels)]
        known = torch.tensor(list(offsets.values()), dtype=torch.float64)
        nearest, matched = match_offsets(level.offsets_ppm, known)
        if not matched.all():
            raise outside(level.offsets_ppm[~matched])
        columns = list(offsets)
        return {columns[i]: frame for i, frame in zip(nearest.tolist(), level.z.T, strict=True)}

    def matching_level(self, b1_ut: float | None, n_levels: int) -> float | None:
        """Return the key of `levels` that a series belongs to, in a scan of `n_levels`."""
        levels = self.levels
        for known in levels:
            unstated = known is None or b1_ut is None
            if same_level(known, b1_ut) or (unstated and len(levels) == n_levels == 1):
                return known
        expected = " and ".join("one level" if b1 is None else f"{b1:g} µT" for b1 in levels)
        found = "is not stated" if b1_ut is None else f"is {b1_ut:g} µT"
        raise ProtocolError(
            f"the series' B1 {found}, but the protocol has {expected}. Give each series "
            f"its B1 in `b1_ut` or the table's b1_ut column. {_REMEDY}"
        )


@dataclass(frozen=True)
class Conditions:
    """What must agree between a model's scans besides their offsets, as far as it is known."""

    frequency_mhz: float | None = None
    b1_ut: float | None = None
    """The nominal B1 of a scan with one level. A protocol with several holds them itself."""

    @classmethod
    def of(cls, scan: Scan) -> Self:
        """Return what a scan's files and options have stated."""
        first = scan.series[0]
        return cls(first.header.frequency_mhz, first.b1_ut if len(scan.series) == 1 else None)

    def joined(self, other: Self) -> Self:
        """Return what is known of either, and refuse `other` if it contradicts these."""
        ours, theirs = self.frequency_mhz, other.frequency_mhz
        if ours and theirs and not math.isclose(ours, theirs, rel_tol=_SAME_FIELD):
            raise ProtocolError(
                f"the frequency is {theirs:.4g} MHz and not {ours:.4g} MHz. Spectra change with "
                f"the field strength. {_REMEDY}"
            )
        if self.b1_ut and other.b1_ut and not same_level(self.b1_ut, other.b1_ut):
            raise ProtocolError(f"B1 is {other.b1_ut:g} µT and not {self.b1_ut:g} µT. {_REMEDY}")
        return type(self)(ours or theirs, self.b1_ut or other.b1_ut)


def same_level(first_ut: float | None, second_ut: float | None) -> bool:
    """Return whether two B1 levels are both stated, and agree within 1%."""
    return bool(first_ut and second_ut and math.isclose(first_ut, second_ut, rel_tol=0.01))


def match_offsets(offsets_ppm: Tensor, known_ppm: Tensor) -> tuple[Tensor, Tensor]:
    """Return each offset's nearest known one, as an index, and whether the two are the same."""
    distance, nearest = (offsets_ppm[:, None] - known_ppm).abs().min(dim=1)
    return nearest, distance <= OFFSET_TOLERANCE_PPM


def list_offsets(offsets_ppm: Tensor) -> str:
    """List the first few offsets for a message."""
    return _first_few([f"{offset:g} ppm" for offset in offsets_ppm.tolist()])


def outside(offsets_ppm: Tensor) -> ProtocolError:
    """Make the error for a scan with offsets that the protocol does not have."""
    return ProtocolError(
        f"the scan has offsets outside the protocol: {list_offsets(offsets_ppm)}. {_REMEDY} For a "
        "list in Hz, check the frequency."
    )


def lacking(inputs: Sequence[Input], whole: bool = False) -> ProtocolError:
    """Make the error for a scan without `inputs`. `whole` says that every input is needed."""
    listed = _first_few(list(dict.fromkeys(map(describe, inputs))))
    remedy = "This needs a full scan." if whole else "`cestlearn export` lists what a model needs."
    return ProtocolError(f"the scan lacks these inputs: {listed}. {remedy}")


def describe(entry: Input) -> str:
    """Name an input for a message, such as 3.5 ppm at 0.72 µT."""
    if entry.kind != FRAME:
        return entry.kind
    return f"{entry.offset_ppm:g} ppm" + ("" if entry.b1_ut is None else f" at {entry.b1_ut:g} µT")


def _first_few(items: list[str], limit: int = 4) -> str:
    return ", ".join(items[:limit]) + (f" and {len(items) - limit} more" if items[limit:] else "")
