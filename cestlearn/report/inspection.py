"""What `inspect` shows, in the terminal and as a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from cestlearn.core.scan import Spectra
from cestlearn.core.status import Status
from cestlearn.evaluation.quality import Quality
from cestlearn.plot.spectra import mean_spectra
from cestlearn.report.page import Section, write_page
from cestlearn.report.pictures import embed
from cestlearn.report.quality import scan_sections
from cestlearn.report.tables import Table

_SKETCH_ROWS, _SKETCH_WIDTH = 25, 40


@dataclass
class Inspection:
    """What was found in one subject's files, and what is missing for a fit."""

    subject: str
    facts: Table = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    spectra: Sequence[Spectra] = ()
    """The mean spectrum of each B1 level, from `mean_spectrum`."""
    quality: Quality | None = None


def mean_spectrum(spectra: Spectra) -> Spectra:
    """Return the mean over the voxels that have values, as spectra with one row."""
    mean = spectra.z[spectra.status == Status.OK].mean(dim=0, keepdim=True)
    return Spectra(mean, spectra.offsets_ppm, spectra.status[:1], spectra.b1_ut)


def spectrum_sketch(mean: Spectra) -> Iterator[str]:
    """Yield the lines of a text chart of a mean spectrum, for the terminal."""
    z = mean.z[0].nan_to_num(0)
    spread = torch.linspace(0, len(z) - 1, min(len(z), _SKETCH_ROWS)).round().long()
    yield "Mean spectrum" + (f" at {mean.b1_ut:g} µT" if mean.b1_ut else "")
    for index in sorted({*spread.tolist(), int(z.argmin())}):
        bar = "#" * round(_SKETCH_WIDTH * min(float(z[index]), 1.2))
        yield f"{float(mean.offsets_ppm[index]):8.2f} ppm  {float(z[index]):.3f}  {bar}"


def write_inspection_report(path: Path, inspections: Sequence[Inspection]) -> None:
    """Write one page with the facts, mean spectra and quality of every subject."""
    sections, cautions = [], []
    for one in inspections:
        figures = [embed(mean_spectra(one.spectra))] if one.spectra else []
        sections.append(Section(one.subject, table=one.facts, images=figures))
        sections += scan_sections(one.quality) if one.quality else []
        missing = [f"Missing: {entry}" for entry in one.missing]
        cautions += [f"{one.subject}: {caution}" for caution in missing + one.cautions]
    write_page(path, "cestlearn inspect", cautions, sections)
