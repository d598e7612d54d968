"""`data=study`: the scans that a subjects table lists."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cestlearn.core import progress
from cestlearn.core.errors import InputError
from cestlearn.core.protocol import B1_MAPS
from cestlearn.core.scan import Scan
from cestlearn.experiments.datasets.base import ScanDataset
from cestlearn.io.scans import SubjectFiles, paths_of
from cestlearn.io.subjects import read_subjects
from cestlearn.pipeline.loading import read_scan
from cestlearn.settings.data_sources import StudyData
from cestlearn.settings.scans import Reading


class StudyDataset(ScanDataset):
    """The subjects of a table, each read from its files."""

    members: Sequence[SubjectFiles]

    def __init__(self, source: StudyData, seed: int):
        super().__init__(source, seed)
        self.members, self.reading = read_subjects(source.table, progress.say), source

    def scan(
        self, member: SubjectFiles, reading: Reading, b1_ut: float | None
    ) -> tuple[Scan, None]:
        """Read a subject's scan. Its truth is unknown."""
        return read_scan(member, reading, identify=True), None

    def check_training_members(self, members: Sequence[SubjectFiles]) -> None:
        """Refuse a table without training subjects, or with B1 maps for only some of them."""
        if not members:
            raise InputError(
                "every subject has the role 'test'. Give at least one the role 'train'."
            )
        for kind in B1_MAPS:
            for other in members:
                if other.has_map(kind) != members[0].has_map(kind):
                    raise InputError(
                        f"of the subjects '{members[0].subject}' and '{other.subject}', only one "
                        f"has a {kind}. It is an input of the model, so give it for all or none."
                    )

    def files(self) -> Iterator[Path]:
        """Yield the table, and every file that it names."""
        yield from super().files()
        yield from paths_of(member.to_dict() for member in self.members)
