"""What every data source gives an experiment, and how scans become its subjects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from cestlearn.core import progress
from cestlearn.core.cautions import caution, cautions_about
from cestlearn.core.disk import DiskMaps, DiskStore
from cestlearn.core.errors import InputError, about
from cestlearn.core.protocol import Conditions, Input
from cestlearn.core.protocol import Protocol as ScanProtocol
from cestlearn.core.registry import implementation
from cestlearn.core.scan import Scan
from cestlearn.experiments.cohort import Subject
from cestlearn.experiments.lesion_copies import lesion_maker
from cestlearn.experiments.lesion_regions import NamedRegions
from cestlearn.experiments.targets import TargetFitter
from cestlearn.io.sources import files_of
from cestlearn.models.card import ModelCard
from cestlearn.pipeline.conventional import normalise_scan
from cestlearn.pipeline.predict import reading_for
from cestlearn.pipeline.quality import assess
from cestlearn.pipeline.screening import screen_scan
from cestlearn.preprocessing.normalisation import plan_of
from cestlearn.settings.data_sources import DataSource
from cestlearn.settings.experiments import Experiment
from cestlearn.settings.scans import Reading
from cestlearn.simulation.subjects import Truth


class Dataset:
    """The subjects of one data source. `seed` is for a source that draws them at random."""

    reading: Reading | None
    """How scans become the inputs, or None if that is unknown."""
    frame_s: float | None = None
    """The time of a frame, if the source knows it without a header."""

    def __init__(self, source: Any, seed: int):
        self.source, self.seed = source, seed

    def roles(self) -> list[str]:
        """Return each subject's role, train or test, without fitting any targets."""
        raise NotImplementedError

    def subjects(
        self, targets: TargetFitter | None, store: DiskStore, card: ModelCard | None = None
    ) -> Iterator[Subject]:
        """Yield the subjects with the inputs of `card`. Without one, test subjects come last."""
        raise NotImplementedError

    def files(self) -> Iterator[Path]:
        """Yield the user's files that the subjects come from."""
        for name in self.source.file_fields:
            yield from files_of(getattr(self.source, name))


def open_dataset(source: DataSource, seed: int) -> Dataset:
    """Return the reader of a data source."""
    return implementation(source.dataset)(source, seed)


def input_files(settings: Experiment) -> Iterator[Path]:
    """Yield every file of the user's that a run reads."""
    yield from open_dataset(settings.data, settings.seed).files()
    yield from (file for source in settings.files for file in files_of(source))


class Member(Protocol):
    """A subject that has not been read yet."""

    @property
    def subject(self) -> str:
        """The subject's name."""

    @property
    def role(self) -> str:
        """Either train or test."""


class ScanDataset(Dataset):
    """Subjects that are scans: their inputs are uncorrected, and their targets are fitted."""

    members: Sequence[Member]
    reading: Reading

    def scan(self, member: Any, reading: Reading, b1_ut: float | None) -> tuple[Scan, Truth | None]:
        """Return a member's scan and, if it is known, its truth at the B1 level `b1_ut`."""
        raise NotImplementedError

    def check_training_members(self, members: Sequence[Any]) -> None:
        """Refuse training subjects that cannot share a model, before any is read."""

    def roles(self) -> list[str]:
        """Return each member's role."""
        return [member.role for member in self.members]

    def subjects(
        self, targets: TargetFitter | None, store: DiskStore, card: ModelCard | None = None
    ) -> Iterator[Subject]:
        """Read and fit the members one by one. Without a `card`, the first sets the protocol."""
        if targets is None:
            raise InputError(
                "the run was trained on matrices, so the fit that made its targets is unknown. "
                "Score it with data=matrices."
            )
        members, reading = self.members, reading_for(card, self.reading) if card else self.reading
        protocol, owner = card.protocol if card else None, "the run"
        if card is None:  # A test subject must never define the protocol.
            members = sorted(members, key=lambda member: member.role != "train")
            self.check_training_members([member for member in members if member.role == "train"])
        for member in progress.each(members, "Fitting targets", "subject"):
            with cautions_about(member.subject):
                scan, truth = self.scan(member, reading, targets.settings.b1_ut)
                if card:
                    with about(f"subject '{member.subject}' differs from the run"):
                        card.conditions.joined(Conditions.of(scan))
                subject = _subject(
                    scan, truth, member.role, reading, targets, store, protocol, owner
                )
            if protocol is None:
                protocol, owner = subject.protocol, f"subject '{subject.name}'"
            yield subject


def _subject(
    scan: Scan,
    truth: Truth | None,
    role: str,
    reading: Reading,
    targets: TargetFitter,
    store: DiskStore,
    protocol: ScanProtocol | None,
    owner: str,
) -> Subject:
    scan = screen_scan(scan, reading, fill=True)
    levels = normalise_scan(scan, reading)
    protocol = protocol or ScanProtocol.of(scan, levels)
    with about(f"{scan.series[0].source}: subject '{scan.subject}' differs from {owner}"):
        x, input_status = protocol.input_matrix(scan, levels, range(len(protocol.inputs)))
    if scan.b1_map is not None and Input("b1_map") not in protocol.inputs:
        scan = replace(scan, b1_map=None)  # Or its references would differ from the targets.
        caution("Its B1 map is ignored, because the training subjects have none.")
    fitted = targets.fit(scan, levels)
    references = {"fit": fitted.maps}
    if truth is not None:
        references["truth"] = targets.truth(scan, truth, reading)
    maker = lesion_maker(protocol, scan, targets)
    if not maker.pools:
        caution(
            "The signal model has no pool but water, so there are no virtual lesions, and the "
            "learned maps can hide a lesion."
        )
    how = (reading.normalisation, reading.m0_frames)
    return Subject(
        name=scan.subject,
        role=role,
        fingerprints=scan.fingerprints,
        grid=scan.grid,
        regions=NamedRegions(scan.regions, scan.label_names),
        protocol=protocol,
        inputs=store.put(x),
        input_status=input_status,
        references={key: DiskMaps(m.select(targets.names), store) for key, m in references.items()},
        steps=[*scan.provenance.steps, *fitted.steps],
        plans=tuple(plan_of(s.offsets_ppm, s.b1_ut, *how, s.m0 is not None) for s in scan.series),
        scan=(scan, levels) if targets.keeps_scans else None,
        quality=assess(scan, levels, reading.m0_frames, fitted.maps, targets.table),
        header=scan.series[0].header,
        conditions=Conditions.of(scan),
        lesion_maker=maker if maker.pools else None,
    )
