"""The subjects of a training run, checked against each other, and the card of its models."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from cestlearn.core.cautions import caution
from cestlearn.core.disk import DiskStore
from cestlearn.core.errors import InputError, about
from cestlearn.core.protocol import Conditions
from cestlearn.core.schedule import Schedule
from cestlearn.evaluation.quality import Quality
from cestlearn.experiments.cohort import Subject, trained_on
from cestlearn.experiments.datasets.base import Dataset, open_dataset
from cestlearn.experiments.lesion_regions import check_regions
from cestlearn.experiments.targets import TargetFitter
from cestlearn.models.card import UNSTATED, ModelCard
from cestlearn.settings.analyses import LesionRegions
from cestlearn.settings.experiments import Train
from cestlearn.settings.learners import Learner
from cestlearn.settings.scans import FitSettings


@dataclass(frozen=True, eq=False)
class Study:
    """Subjects with their inputs and targets, and the card that their models will carry."""

    subjects: list[Subject]
    card: ModelCard
    targets: FitSettings
    folder: Path
    """Where checkpoints go. Tensors wait on the same disk."""

    def with_role(self, role: str) -> list[Subject]:
        """Return the subjects whose role is train, or those whose role is test."""
        return [subject for subject in self.subjects if subject.role == role]

    @property
    def qualities(self) -> list[Quality]:
        """The quality of each subject that is a scan."""
        return [subject.quality for subject in self.subjects if subject.quality]


def study_of(settings: Train, keep_scans: bool = False) -> Study:
    """Load the study that a run's settings describe."""
    dataset, learners = open_dataset(settings.data, settings.seed), settings.models.values()
    study = load_study(
        dataset, settings.targets, learners, settings.cache, settings.out, keep_scans
    )
    assert isinstance(settings.analysis, LesionRegions)
    check_regions(settings.analysis, (subject.regions for subject in study.subjects))
    return replace(study, card=replace(study.card, name=settings.model.label))


def load_study(
    dataset: Dataset,
    targets: FitSettings,
    learners: Collection[Learner],
    cache: Path | None,
    folder: Path,
    keep_scans: bool = False,
) -> Study:
    """Read every subject and fit its targets. The `learners` are checked after the first."""
    fitter = None
    if dataset.source.has_scans:
        keep_scans |= dataset.roles().count("train") == 1  # Its blocks are fitted again.
        keep_scans |= any(learner.needs_spectra for learner in learners)
        fitter = TargetFitter(targets, None, cache, keep_scans)
    elif any(learner.pathology for learner in learners):
        caution(
            "Virtual lesions cannot be made from matrices, which have no pools. The model learns "
            "from the given voxels alone, its sensitivity is unknown, and it can hide a lesion."
        )
    remaining = dataset.subjects(fitter, DiskStore(folder))
    card = _card(first := next(remaining), dataset, fitter)
    for learner in learners:
        learner.check(card)
    subjects = [first, *remaining]
    _check_no_copies(subjects)
    card = trained_on(card, [subject for subject in subjects if subject.role == "train"])
    conditions = Conditions()
    for subject in subjects:
        with about(f"subject '{subject.name}' differs from those before it"):
            joined = conditions.joined(subject.conditions)
        # Test subjects come last, and must agree, but they say nothing about the model.
        conditions = joined if subject.role == "train" else conditions
    card = replace(card, conditions=conditions)
    return Study(subjects, card, fitter.settings if fitter else targets, folder)


def _card(first: Subject, dataset: Dataset, fitter: TargetFitter | None) -> ModelCard:
    source, reading = dataset.source, dataset.reading
    times = (source.frame_s or dataset.frame_s, source.m0_frame_s)
    if not times[0]:
        times = (first.header.frame_s, first.header.m0_frame_s)
    fit = fitter.settings.model_dump() | {"pools": fitter.settings.pools_name} if fitter else {}
    return ModelCard(
        name="custom",
        protocol=first.protocol,
        normalisation=reading.normalisation if reading else UNSTATED,
        m0_frames=reading.m0_frames if reading else (),
        target_names=first.targets.names,
        pools=fitter.table if fitter else None,
        target_settings=fit,
        n_training_subjects=0,
        training_fingerprints=(),
        simulated=source.simulated,
        schedule=Schedule(first.plans, *times) if first.plans else None,
    )


def _check_no_copies(subjects: Sequence[Subject]) -> None:
    """Refuse one scan under two names. Two animals in one image have masks that do not overlap."""
    for first, second in combinations(subjects, 2):
        same_images = first.role == "train" and first.fingerprints & second.fingerprints
        same_grid = first.grid.mask.shape == second.grid.mask.shape
        if same_images and (not same_grid or (first.grid.mask & second.grid.mask).any()):
            raise InputError(
                f"the subjects '{first.name}' and '{second.name}' have the same spectra, or are "
                "repeats of one scan, so neither can be held out. Check their rows in the table."
            )
