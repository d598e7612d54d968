"""The inputs of one subject, as files or as values in memory. It is imported without torch."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cestlearn.core.errors import InputError
from cestlearn.core.paths import Stamps, stamps_of
from cestlearn.core.repeats import Repeats
from cestlearn.io.sources import InMemory, Source, files_of, has_header


@dataclass(frozen=True)
class SeriesFiles:
    """The images of one B1 level, with their offsets, M0 and B0 map."""

    images: Source
    offsets: Source | None = None
    """None if the images bring their own."""
    b1_ut: float | None = None
    m0: Source | None = None
    b0_map: Source | None = None
    repeats: Repeats | None = None


@dataclass(frozen=True)
class SubjectFiles:
    """The series of one subject, and the mask, maps and field mapping scans that they share."""

    subject: str
    series: tuple[SeriesFiles, ...]
    mask: Source | None = None
    b1_map: Source | None = None
    b1_readout_map: Source | None = None
    labels: Source | None = None
    role: str = "train"
    t1_map: Source | None = None
    wassr: Source | None = None
    wassr_offsets: Source | None = None
    wasabi: Source | None = None
    wasabi_offsets: Source | None = None
    time_point: int | None = None
    """The repeat, counted from 1, that these files stand for when repeats are time points."""

    def __post_init__(self) -> None:
        for name in ("wassr", "wasabi"):
            images, offsets = getattr(self, name), getattr(self, f"{name}_offsets")
            if (offsets and not images) or (images and not offsets and not has_header(images)):
                raise InputError(
                    f"subject '{self.subject}' needs both the {name.upper()} images and their "
                    f"offsets (`{name}` and `{name}_offsets`, or the table's columns {name} and "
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
        """Refuse several series unless each has a B1 level of its own."""
        if len(self.series) > 1 and (None in levels_ut or len(set(levels_ut)) < len(levels_ut)):
            raise InputError(
                f"subject '{self.subject}' has {len(self.series)} series, so each needs its own B1 "
                "level (the table's b1_ut column, or `b1_ut`). If they are separate scans, give "
                "them separate names. For DICOM files, name their folder."
            )

    def has_map(self, kind: str) -> bool:
        """Tell whether the map `kind`, such as "b1_map", is given or follows from WASABI."""
        return bool(getattr(self, kind) or (kind == "b1_map" and self.wasabi))

    def stamps(self) -> Stamps:
        """Note where the files are now, with their sizes and times."""
        return stamps_of(paths_of([self.to_dict()]))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain values, where an array in memory has only its name."""
        plain = {name: value for name, value in _plain(self).items() if name != "time_point"}
        return plain | {"series": tuple(map(_plain, self.series))}


@dataclass(frozen=True)
class ListedScan(SubjectFiles):
    """A scan of a subjects table, with the cells of the table's own columns, such as `group`."""

    columns: dict[str, str] = field(default_factory=dict, compare=False)


def check_subject_name(name: str) -> None:
    """Refuse a subject's name that cannot name a folder among the results."""
    leads_away = re.search(r"[/\\\x00-\x1f]", name) or name.startswith(".") or Path(name).drive
    if leads_away or len(name.encode()) > 200:
        raise InputError(
            f"the subject {name[:40]!r} cannot name a folder. Use a short name with no slash and "
            "no leading dot."
        )


def paths_of(subjects: Iterable[dict[str, Any]]) -> Iterator[Path]:
    """Yield every file of subjects that are given as by `SubjectFiles.to_dict`."""
    for entry in (entry for subject in subjects for entry in (subject, *subject.get("series", ()))):
        for name in entry.keys() - {"subject", "role", "repeats"}:
            yield from files_of(entry[name])


def _plain(record: object) -> dict[str, Any]:
    return {k: str(v) if isinstance(v, InMemory) else v for k, v in vars(record).items()}
