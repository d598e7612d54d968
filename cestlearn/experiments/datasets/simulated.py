"""`data=simulated`: a cohort from the Bloch-McConnell simulator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cestlearn.core.errors import InputError
from cestlearn.core.scan import Scan
from cestlearn.experiments.datasets.base import ScanDataset
from cestlearn.settings.data_sources import SimulatedData
from cestlearn.settings.scans import Reading
from cestlearn.simulation.protocols import PROTOCOLS
from cestlearn.simulation.subjects import Truth, simulate_subject

_KINDS = ("healthy", "tumour", "stroke", "pool_lesions")


@dataclass(frozen=True)
class SimulatedMember:
    """One member of the cohort. Its scan does not depend on how many others there are."""

    kind: str
    number: int

    @property
    def subject(self) -> str:
        """The member's name, such as healthy_1."""
        return f"{self.kind}_{self.number}"

    @property
    def role(self) -> str:
        """Healthy members are trained on, and patients are tested on."""
        return "train" if self.kind == "healthy" else "test"


class SimulatedDataset(ScanDataset):
    """Subjects that are simulated when they are needed."""

    members: Sequence[SimulatedMember]

    def __init__(self, source: SimulatedData, seed: int):
        super().__init__(source, seed)
        self.members = [
            SimulatedMember(kind, number + 1)
            for kind in _KINDS
            for number in range(getattr(source, f"n_{kind}"))
        ]
        self.reading = Reading(normalisation=source.normalisation)
        self.frame_s = PROTOCOLS[source.protocol].frame_s

    def scan(
        self, member: SimulatedMember, reading: Reading, b1_ut: float | None
    ) -> tuple[Scan, Truth]:
        """Simulate a member's scan, with its truth at the B1 level `b1_ut`."""
        return simulate_subject(
            member.subject,
            np.random.default_rng([self.seed, _KINDS.index(member.kind), member.number]),
            shape=self.source.matrix,
            noise=self.source.noise,
            protocol=self.source.protocol,
            mt_shape=self.source.mt_shape,
            tumour=member.kind == "tumour",
            stroke_share=self.source.stroke_share if member.kind == "stroke" else 0,
            pool_lesions=member.kind == "pool_lesions",
            target_b1_ut=b1_ut,
        )

    def check_training_members(self, members: Sequence[SimulatedMember]) -> None:
        """Refuse a cohort of patients alone."""
        if not members:
            raise InputError("only healthy subjects are trained on. Raise data.n_healthy.")
