"""The files of one subject. Each is a source as `split_source` takes it."""

from collections.abc import Sequence
from dataclasses import dataclass

from cestlearn.core.errors import InputError
from cestlearn.core.repeats import Repeats
from cestlearn.io.sources import has_header


@dataclass(frozen=True)
class SeriesFiles:
    images: str
    offsets: str | None = None
    """None if the images bring their own."""
    b1_ut: float | None = None
    m0: str | None = None
    b0_map: str | None = None
    repeats: Repeats | None = None


@dataclass(frozen=True)
class SubjectFiles:
    subject: str
    series: tuple[SeriesFiles, ...]
    mask: str | None = None
    b1_map: str | None = None
    b1_readout_map: str | None = None
    labels: str | None = None
    role: str = "train"
    t1_map: str | None = None
    wassr: str | None = None
    wassr_offsets: str | None = None
    wasabi: str | None = None
    wasabi_offsets: str | None = None

    def __post_init__(self) -> None:
        for name in ("wassr", "wasabi"):
            images, offsets = getattr(self, name), getattr(self, f"{name}_offsets")
            if (offsets and not images) or (images and not offsets and not has_header(images)):
                raise InputError(
                    f"subject '{self.subject}' needs both the {name.upper()} images and their "
                    f"offsets (--{name} and --{name}-offsets, or the table's columns {name} and "
                    f"{name}_offsets)."
                )
        sources = {
            "a B0 map": any(series.b0_map for series in self.series),
            "a WASSR series": self.wassr,
            "a WASABI series": self.wasabi,
        }
        if len(given := [name for name, source in sources.items() if source]) > 1:
            raise InputError(
                f"subject '{self.subject}' has both {given[0]} and {given[1]}. Give one of them."
            )
        if len(self.series) > 1:
            self.check_levels([s.b1_ut for s in self.series if s.b1_ut or not has_header(s.images)])
        if len({(series.images, series.repeats) for series in self.series}) < len(self.series):
            raise InputError(
                f"subject '{self.subject}' has the same images at two B1 levels. Give each level "
                "its own."
            )

    def check_levels(self, levels_ut: Sequence[float | None]) -> None:
        if len(self.series) > 1 and (None in levels_ut or len(set(levels_ut)) < len(levels_ut)):
            raise InputError(
                f"subject '{self.subject}' has {len(self.series)} series, so each needs its own B1 "
                "level (the table's b1_ut column, or --b1-ut). If they are separate scans, give "
                "them separate names. For DICOM files, name their folder."
            )

    def has_map(self, kind: str) -> bool:
        return bool(getattr(self, kind) or (kind == "b1_map" and self.wasabi))
