"""A protocol as the scanner runs it: every frame in order, and the time that it takes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from cestlearn.core.protocol import Input


@dataclass(frozen=True)
class Frame:
    """One image of a series, with whether it is unsaturated and whether Z is divided by it."""

    offset_ppm: float
    is_m0: bool
    normalises: bool


@dataclass(frozen=True)
class SeriesPlan:
    """One B1 level's frames, in acquisition order."""

    b1_ut: float | None
    frames: tuple[Frame, ...]
    m0_file: bool = False
    """Whether M0 came as an image of its own."""

    @property
    def has_reference(self) -> bool:
        """Whether some of the frames normalise the others. If not, M0 is acquired separately."""
        return any(frame.normalises for frame in self.frames)

    def needed(self, inputs: Sequence[Input]) -> list[int]:
        """Return the positions of the frames of `inputs`, their repeats and their references."""
        offsets = {e.offset_ppm for e in inputs if e.b1_ut == self.b1_ut} - {None}
        return [
            position
            for position, frame in enumerate(self.frames)
            if offsets and (frame.normalises or (not frame.is_m0 and frame.offset_ppm in offsets))
        ]


@dataclass(frozen=True)
class ScanTime:
    """The length of a scan, in frames and in seconds."""

    n_frames: int
    seconds: float | None
    """None if the time of a frame is unknown."""

    def speed_up(self, full: "ScanTime") -> float:
        """Return how many times longer `full` takes. Without seconds, frames are counted."""
        ours, theirs = self.seconds or self.n_frames, full.seconds or full.n_frames
        return theirs / ours if ours else float("inf")


@dataclass(frozen=True)
class Schedule:
    """The frames of every B1 level, and the seconds from one frame or M0 frame to the next."""

    series: tuple[SeriesPlan, ...]
    """In the order of `Protocol.levels`."""
    frame_s: float | None = None
    m0_frame_s: float | None = None
    assumptions: tuple[str, ...] = ()
    """Cautions for a schedule that was inferred from the offsets, and not recorded from a scan."""

    def to_dict(self) -> dict[str, Any]:
        """Return a recorded schedule as a model file stores it."""
        return {key: value for key, value in asdict(self).items() if key != "assumptions"}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Rebuild a schedule from what `to_dict` gave."""
        series = tuple(
            SeriesPlan(
                plan["b1_ut"], tuple(Frame(**frame) for frame in plan["frames"]), plan["m0_file"]
            )
            for plan in fields["series"]
        )
        return cls(series, fields["frame_s"], fields["m0_frame_s"])

    def time(self, inputs: Sequence[Input] | None = None) -> ScanTime:
        """Return the length of the scan that gives `inputs`, or of all of it, without B1 maps."""
        n_frames = n_m0 = 0
        for plan in self.series:
            positions = range(len(plan.frames)) if inputs is None else plan.needed(inputs)
            m0_apart = bool(positions) and not plan.has_reference
            n_frames += len(positions) + m0_apart
            n_m0 += sum(plan.frames[position].is_m0 for position in positions) + m0_apart
        if self.frame_s is None:
            return ScanTime(n_frames, None)
        seconds = (n_frames - n_m0) * self.frame_s + n_m0 * (self.m0_frame_s or self.frame_s)
        return ScanTime(n_frames, round(seconds, 6))
