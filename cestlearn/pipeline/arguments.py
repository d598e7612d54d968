"""From the arguments of a call or a command to a scan's files and settings. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import cycle
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.paths import Stamps, user_path
from cestlearn.io.pool_files import plain_pools
from cestlearn.io.scans import SeriesFiles, SubjectFiles, check_subject_name
from cestlearn.io.sources import Source, as_source, split_source, stem_of
from cestlearn.settings.fields import Settings
from cestlearn.settings.scans import (
    B1Levels,
    Contrasts,
    FitReading,
    FitSettings,
    Output,
    Predicting,
    Reading,
)
from cestlearn.settings.validation import take_settings

_PER_SERIES = ("offsets", "b1_ut", "m0", "b0_map")
_PER_SUBJECT = tuple(
    field.name
    for field in fields(SubjectFiles)
    if field.name not in ("subject", "series", "role", "time_point")
)


@dataclass(frozen=True)
class ScanRequest:
    """What to read, and how."""

    source: SubjectFiles | Path
    """One subject's files, or a subjects table."""
    reading: Reading
    loaded: Sequence[Any] = ()
    """The time points, if the user has loaded them from this very request already."""
    stamps: Stamps = frozenset()
    """The state of the files when the user loaded them."""

    def check_unchanged(self) -> None:
        """Refuse to read a loaded scan again if its paths now lead to other data."""
        assert isinstance(self.source, SubjectFiles)
        if self.source.stamps() != self.stamps:
            raise InputError(
                f"the scan '{self.source.subject}' has to be read again with other options, but "
                "its files or the working folder have changed since. Load it again."
            )


class FitRequest(NamedTuple):
    """The validated arguments of `fit`."""

    scans: ScanRequest
    settings: FitSettings
    contrasts: Contrasts


def parse_scan(
    scan: Any, keywords: dict[str, Any], schema: type[Reading] = FitReading, *others: type[Settings]
) -> ScanRequest:
    """Validate the keywords that name files and say how to read them, and refuse any other.

    `scan` is images, a list of them by B1 level, None with the keyword `table`, or a loaded scan,
    whose own arguments the keywords then amend. `others` have taken their keywords already.
    """
    given = {key: value for key, value in keywords.items() if value is not None}
    earlier: ScanRequest | None = getattr(scan, "request", None)
    if earlier and not given:
        return replace(earlier, loaded=scan.time_points)
    if earlier:
        schema, given = type(earlier.reading), earlier.reading.model_dump() | given
    reading = take_settings(schema, given)
    known = ["subject", "table", *_PER_SERIES, *_PER_SUBJECT]
    for name in given.keys() - known:
        known += [field for each in (schema, *others) for field in each.model_fields]
        remedy = suggest(name, known)
        if name in (*Output.model_fields, "save_spectra"):
            remedy = "Give it to the `save` method of the maps."
        elif name in (*FitSettings.model_fields, *Contrasts.model_fields):
            remedy = "It belongs to `fit_scan`."
        raise InputError(f"there is no argument `{name}`. {remedy}")
    if "table" in given:
        if scan is not None or len(given) > 1:
            raise InputError(
                "a subjects table names all files itself. Give either `table`, or the images and "
                "their other files."
            )
        return ScanRequest(table_path(given["table"]), reading)
    if scan is None:
        raise InputError("give the images with their `offsets`, or a subjects table with `table`.")
    if earlier:
        assert isinstance(earlier.source, SubjectFiles)
        earlier.check_unchanged()
        if keywords.get("repeats") and any(entry.repeats for entry in earlier.source.series):
            raise InputError(
                "this scan's repeats are chosen already. Load it again with `repeats`."
            )
        return ScanRequest(_files(vars(earlier.source), given), reading)
    series = [SeriesFiles(as_source(images, "images")) for images in _by_level(scan)]
    return ScanRequest(
        _files({"subject": _name_of(series[0].images), "series": series}, given), reading
    )


def parse_fit(scan: Any, keywords: dict[str, Any]) -> FitRequest:
    """Validate the arguments of `fit`, and refuse those that would be ignored."""
    keywords = with_plain_pools(keywords)
    clustering = any(keywords.get(name) is not None for name in ("k", "r_s", "r_n"))
    settings = take_settings(FitSettings, keywords, b1_ut="target_b1_ut")
    contrasts, method = take_settings(Contrasts, keywords), settings.fit_method
    if method.denoises and (settings.pca or settings.resample_ppm):
        raise InputError(
            f"the method {method.name} measures the noise in the original spectra, so drop `pca` "
            "and `resample_ppm`."
        )
    if clustering and not method.clusters:
        raise InputError(
            "`k`, `r_s` and `r_n` need a method that clusters, such as `method='kale'`."
        )
    scans = parse_scan(scan, keywords, FitReading, FitSettings, Contrasts)
    if isinstance(files := scans.source, SubjectFiles) and not settings.b0_correction:
        for name, given in (("b0_map", files.series[0].b0_map), ("wassr", files.wassr)):
            if given:
                raise InputError(f"`b0_correction=False` would ignore `{name}`. Drop one of them.")
    return FitRequest(scans, settings, contrasts)


def parse_predict(scan: Any, keywords: dict[str, Any]) -> tuple[ScanRequest, Predicting]:
    """Validate the arguments of `predict`."""
    keywords = dict(keywords)
    for name in ("b0_map", "wassr", "t1_map"):
        if keywords.get(name) is not None:
            raise InputError(
                f"a model takes uncorrected spectra, and would ignore `{name}`. Drop it."
            )
    settings = take_settings(Predicting, keywords)
    return parse_scan(scan, keywords, Reading, Predicting), settings


def table_path(table: Any) -> Path:
    """Return the path of a subjects table, and refuse a table in memory."""
    if not isinstance(table, str | Path):
        raise InputError(
            f"`table` is a {type(table).__name__}. Give the path of a subjects table, as CSV."
        )
    return user_path(table)


def with_plain_pools(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Copy `keywords`, with any `pools` as text or as a plain mapping, which a config can hold."""
    if (pools := keywords.get("pools")) is None:
        return dict(keywords)
    return {
        **keywords,
        "pools": plain_pools(pools),
    }


def _name_of(images: Source) -> str:
    """Name a subject after its file, and after its DICOM series if it is one of several."""
    part = (split_source(images)[1] if isinstance(images, str) else None) or ""
    return f"{stem_of(images)}_{part}" if part[:1].isdecimal() else stem_of(images)


def _by_level(value: Any) -> list[Any]:
    """Return one entry for each B1 level that `value` has. A list of numbers is one entry."""
    if not (isinstance(value, list | tuple) and value):
        return [value]
    is_number = isinstance(value[0], Number) or getattr(value[0], "ndim", None) == 0
    return [value] if is_number else list(value)


def _files(known: dict[str, Any], given: dict[str, Any]) -> SubjectFiles:
    """Add the `given` files to the `known` fields of a subject."""
    series = list(known["series"])
    for name in filter(given.__contains__, _PER_SERIES):
        if name == "b1_ut":
            values: list[Any] = list(take_settings(B1Levels, dict(given)).b1_ut)
            if len(values) != len(series):
                raise InputError(f"`b1_ut` needs one value for each of the {len(series)} series.")
        else:
            values = [as_source(value, name) for value in _by_level(given[name])]
            if len(values) not in (1, len(series)):
                raise InputError(f"give `{name}` once, or once for each series.")
        series = [replace(entry, **{name: v}) for entry, v in zip(series, cycle(values))]
    shared: dict[str, Any] = {
        name: as_source(given[name], name) for name in _PER_SUBJECT if name in given
    }
    subject = str(given.get("subject", known["subject"]))
    if "subject" in given:
        check_subject_name(subject)
    shared = {name: known.get(name) for name in _PER_SUBJECT} | shared
    return SubjectFiles(subject, tuple(series), time_point=known.get("time_point"), **shared)
