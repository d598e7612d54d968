"""The subjects of a training run, checked against each other, and the card of its models."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from cestlearn.core.errors import InputError, suggest
from cestlearn.core.protocol import B1_MAPS
from cestlearn.core.scan import B0_SHIFT, headline_names
from cestlearn.core.schedule import Schedule
from cestlearn.evaluation.quality import Quality
from cestlearn.experiments.cohort import Member, Subject, members, prepare, reading_of, target_names
from cestlearn.experiments.lesion_regions import check_regions
from cestlearn.experiments.matrices import matrix_subjects
from cestlearn.io.pool_files import load_pools
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.subjects import read_subjects
from cestlearn.io.user_modules import load_module_class
from cestlearn.models.card import UNSTATED, ModelCard
from cestlearn.pipeline.levels import read_levels
from cestlearn.settings.analyses import LesionRegions
from cestlearn.settings.data_sources import Data, MatrixData, SimulatedData, StudyData
from cestlearn.settings.experiments import Train
from cestlearn.settings.learners import Custom, InputChoice, Neural
from cestlearn.simulation.protocols import PROTOCOLS


@dataclass(frozen=True, eq=False)
class Study:
    subjects: list[Subject]
    card: ModelCard
    own_cautions: Sequence[str] = ()

    def with_role(self, role: str) -> list[Subject]:
        return [subject for subject in self.subjects if subject.role == role]

    @property
    def qualities(self) -> list[Quality]:
        return [subject.quality for subject in self.subjects if subject.quality]

    @property
    def cautions(self) -> list[str]:
        of_subjects = (caution for subject in self.subjects for caution in subject.cautions)
        return [*dict.fromkeys(of_subjects), *self.own_cautions]


def load_study(settings: Train, keep_scans: bool = False) -> Study:
    """Mistakes in the settings are refused before the targets are fitted, where they can be."""
    data, frame_s = settings.data, settings.data.frame_s
    if isinstance(data, SimulatedData):
        frame_s = frame_s or PROTOCOLS[data.protocol].frame_s
    choices = [model for model in settings.models.values() if isinstance(model, InputChoice)]
    networks = [model for model in choices if isinstance(model, Neural)]
    if any(model.max_seconds for model in choices) and not (frame_s or _stated_frame_s(data)):
        raise InputError("model.max_seconds needs the time of one frame. Set data.frame_s.")
    for model in choices:
        if isinstance(model, Custom):
            load_module_class(model.module)
    reconstructs = any(model.loss == "reconstruction" for model in networks)

    m0_frames: tuple[int, ...] = ()
    if isinstance(data, MatrixData):
        if reconstructs:
            raise InputError("the reconstruction loss needs scans. Matrices have no pools.")
        subjects, table, fit = matrix_subjects(data), None, {}
        normalisation = data.normalisation or UNSTATED
    else:
        table, reading = load_pools(settings.targets.pools), reading_of(data)
        for model in choices:
            target_weights(model, target_names(settings.targets, table))
        # Training subjects come first, so that a test subject never defines the protocol.
        cohort = sorted(members(data), key=lambda member: member.role != "train")
        _check_cohort(cohort)
        keep_scans |= sum(member.role == "train" for member in cohort) == 1  # For its blocks.
        keep_scans |= reconstructs
        subjects = list(
            prepare(cohort, settings, reading, settings.targets, table, None, keep_scans)
        )
        fit = settings.targets.model_dump() | {"pools": Path(settings.targets.pools).name}
        normalisation, m0_frames = reading.normalisation, reading.m0_frames
    _check_no_copies(subjects)
    if isinstance(settings.analysis, LesionRegions):
        check_regions(settings.analysis, (subject.regions for subject in subjects))
    first, m0_frame_s = subjects[0], data.m0_frame_s
    if not frame_s:
        frame_s, m0_frame_s = first.header.frame_s, first.header.m0_frame_s
    card = ModelCard(
        name=settings.model.label,
        protocol=first.protocol,
        normalisation=normalisation,
        m0_frames=m0_frames,
        target_names=first.targets.names,
        pools=table,
        target_settings=fit,
        training_subjects={s.name: s.fingerprint for s in subjects if s.role == "train"},
        simulated=isinstance(data, SimulatedData),
        schedule=Schedule(first.plans, frame_s, m0_frame_s) if first.plans else None,
    )
    if any(model.b0_shifts for model in networks) and not card.knows_b0:
        raise InputError(
            f"model.b0_shifts needs the inputs' offsets, and {B0_SHIFT} among the targets. Switch "
            "B0 correction on, or set it to 0."
        )
    cautions = []
    if table is None and any(model.pathology for model in settings.models.values()):
        cautions.append(
            "Virtual lesions cannot be made from matrices, which have no pools. The model learns "
            "from the given voxels alone, its sensitivity is unknown, and it can hide a lesion."
        )
    return Study(subjects, card, cautions)


def target_weights(model: InputChoice, names: tuple[str, ...]) -> tuple[float, ...]:
    """One for each of `names`, and 0 for those that do not drive the selection."""

    def full_name(name: str, key: str) -> str:
        """Tables call an amplitude by its pool."""
        if found := [known for known in (name, f"{name}_amplitude") if known in names]:
            return found[0]
        raise InputError(f"model.{key}: '{name}' is no target. {suggest(name, names)}")

    given = names if model.selection_targets == ("all",) else model.selection_targets
    chosen = [full_name(name, "selection_targets") for name in given or headline_names(names)]
    weights = {full_name(n, "target_weights"): w for n, w in (model.target_weights or {}).items()}
    if idle := [name for name in weights if name not in chosen]:
        raise InputError(
            f"model.target_weights: {idle[0]} does not drive the selection. Add it to "
            "model.selection_targets."
        )
    if not any(weights.get(name, 1) for name in chosen):
        raise InputError("model.target_weights: every weight is 0. Raise one.")
    return tuple(weights.get(name, 1.0) * (name in chosen) for name in names)


def _stated_frame_s(data: Data) -> float | None:
    """From the header of the first training subject."""
    if not isinstance(data, StudyData):
        return None
    subject = min(read_subjects(data.table), key=lambda subject: subject.role != "train")
    return read_levels(subject, data)[1][0].stack.header.frame_s


def _check_cohort(cohort: Sequence[Member]) -> None:
    first = cohort[0]
    if first.role != "train":
        raise InputError("every subject has the role 'test'. Give at least one the role 'train'.")
    for kind in B1_MAPS:
        for other in cohort:
            if not (isinstance(first, SubjectFiles) and isinstance(other, SubjectFiles)):
                return
            if other.role == "train" and other.has_map(kind) != first.has_map(kind):
                raise InputError(
                    f"of the subjects '{first.subject}' and '{other.subject}', only one has a "
                    f"{kind}. It is an input of the model, so give it for all or for none."
                )


def _check_no_copies(subjects: Sequence[Subject]) -> None:
    """Two animals in one image are two subjects, but only if their masks do not overlap."""
    for first, second in combinations(subjects, 2):
        same_images = first.role == "train" and first.fingerprint == second.fingerprint
        same_grid = first.grid.mask.shape == second.grid.mask.shape
        if same_images and (not same_grid or (first.grid.mask & second.grid.mask).any()):
            raise InputError(
                f"the subjects '{first.name}' and '{second.name}' have the same spectra, so "
                "neither can be held out. Check their rows in the table."
            )
