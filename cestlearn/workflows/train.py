"""`train`: fit the targets, cross-validate, train the final model and report."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from cestlearn.core.errors import InputError, about, suggest
from cestlearn.core.protocol import B1_MAPS
from cestlearn.core.scan import headline_names
from cestlearn.evaluation.metrics import Comparison
from cestlearn.evaluation.splits import Split, spatial_folds
from cestlearn.io.model_files import save_model
from cestlearn.io.pool_files import load_pools
from cestlearn.io.writers import write_csv
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.report.experiment import ExperimentReport
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.workflows import clustering_sweep, method_comparison, progress
from cestlearn.workflows.cohort import Member, Subject, members, prepare, reading_of, target_names
from cestlearn.workflows.conventional import available_device
from cestlearn.workflows.run_folder import BASELINE_MODEL, MODEL, Outcome, results_folder
from cestlearn.workflows.scoring import Models, compare, write_results
from cestlearn.workflows.settings import (
    ClusteringSweep,
    MethodComparison,
    RowLasso,
    SimulatedData,
    Train,
)

PAPER_SHARE_OF_INPUTS = 39 / 110
_MIN_VOXELS_PER_INPUT = 10


def run(settings: Train) -> Outcome:
    if isinstance(settings.analysis, MethodComparison):
        return method_comparison.run(settings, settings.analysis)
    if isinstance(settings.analysis, ClusteringSweep):
        return clustering_sweep.run(settings, settings.analysis)
    table = load_pools(settings.targets.pools)
    names = target_names(settings.targets, table)
    selection = _selection_targets(settings, names)
    available_device(settings.trainer.accelerator)
    # Training subjects come first, so that a test subject never defines the protocol.
    cohort = sorted(members(settings.data), key=lambda member: member.role != "train")
    _check_cohort(cohort)
    reading = reading_of(settings.data)

    with results_folder(settings, "train", settings.model_dump(mode="json")) as folder:
        subjects = list(prepare(cohort, settings, reading, settings.targets, table))
        _check_no_copies(subjects)
        training = [subject for subject in subjects if subject.role == "train"]
        card = ModelCard(
            name=settings.model.name,
            protocol=subjects[0].protocol,
            normalisation=reading.normalisation,
            m0_frames=reading.m0_frames,
            target_names=names,
            pools=table,
            target_settings=settings.targets.model_dump()
            | {"pools": Path(settings.targets.pools).name},
            training_subjects={subject.name: subject.fingerprint for subject in training},
            simulated=isinstance(settings.data, SimulatedData),
        )
        learner = _Learner(settings, card, selection, folder)
        moments = {s.name: Moments.of(*s.pairs(s.targets)) for s in training}

        comparisons = []
        if settings.split.name != "none":
            comparisons += (
                learner.leave_one_out(training, moments)
                if len(training) > 1
                else [learner.hold_out_blocks(training[0])]
            )
        progress.say("Training the final model on all training subjects")
        final = learner.train(moments, folder)
        comparisons += [compare(s, Split.TEST, final) for s in subjects if s.role == "test"]
        _write_inputs(folder / "inputs.csv", card, final[card.name].inputs, learner.fold_inputs)

        cautions = [caution for subject in subjects for caution in subject.cautions]
        report = ExperimentReport(
            title=f"Training: {card.name}",
            card=card,
            models=final,
            comparisons=comparisons,
            simulated=card.simulated,
            steps=subjects[0].steps,
            cautions=cautions + list(dict.fromkeys(learner.cautions)),
            fold_inputs=learner.fold_inputs,
        )
        return write_results(folder, settings.out, report)


class _Learner:
    """Trains and saves the chosen model, and the full linear model to compare it with."""

    def __init__(self, settings: Train, card: ModelCard, selection: list[int], folder: Path):
        self.settings, self.card, self.selection, self.folder = settings, card, selection, folder
        self.fold_inputs: list[list[int]] = []
        self.cautions: list[str] = []

    def leave_one_out(
        self, subjects: Sequence[Subject], moments: dict[str, Moments]
    ) -> list[Comparison]:
        comparisons = []
        for subject in progress.each(subjects, "Leaving one subject out", "fold"):
            others = {name: part for name, part in moments.items() if name != subject.name}
            models = self._train_fold(subject.name, others)
            comparisons.append(compare(subject, Split.LEFT_OUT, models))
        return comparisons

    def hold_out_blocks(self, subject: Subject) -> Comparison:
        """One comparison, in which each voxel comes from the fold that held it out."""
        self.cautions.append(
            "With one training subject the hold-out is spatially blocked, within that subject. "
            "Expect larger errors on other subjects."
        )
        with about(subject.name):
            folds = spatial_folds(subject.grid, self.settings.split.spatial_folds)
        assert subject.targets_within is not None
        merged = None
        for number, (training, held_out) in enumerate(
            progress.each(folds, "Holding out blocks", "fold"), 1
        ):
            # Fitted afresh, because PCA over the whole mask has seen the held-out voxels.
            moments = Moments.of(*subject.pairs(subject.targets_within(training)))
            models = self._train_fold(f"block_{number}", {subject.name: moments})
            comparison = compare(subject, Split.BLOCKED, models)
            merged = merged or comparison
            for whole, part in zip(merged.predictions, comparison.predictions, strict=True):
                whole.maps.values[held_out] = part.maps.values[held_out]
        assert merged is not None
        return merged

    def _train_fold(self, name: str, moments: dict[str, Moments]) -> Models:
        models = self.train(moments, self.folder / "folds" / name)
        self.fold_inputs.append(models[self.card.name].inputs)
        progress.say(f"  without {name}: {len(self.fold_inputs[-1])} inputs")
        return models

    def train(self, by_subject: dict[str, Moments], folder: Path) -> Models:
        moments = Moments.pooled(list(by_subject.values()))
        if moments.count < _MIN_VOXELS_PER_INPUT * moments.n_inputs:
            self.cautions.append(
                f"Some training sets have fewer than {_MIN_VOXELS_PER_INPUT} voxels per input, so "
                "the models may fit noise. Add subjects, or retain fewer inputs."
            )
        models = {"linear": fit_least_squares(moments)}
        if isinstance(self.settings.model, RowLasso):
            models["rowlasso"] = self._fit_rowlasso(moments, self.settings.model)
        seen = {name: self.card.training_subjects[name] for name in by_subject}
        for name, model in models.items():
            path = folder / (MODEL if name == self.card.name else BASELINE_MODEL)
            save_model(path, model, replace(self.card, name=name, training_subjects=seen))
        return models

    def _fit_rowlasso(self, moments: Moments, model: RowLasso) -> LinearProjection:
        from cestlearn.training.rowlasso import fit_rowlasso  # Lightning takes seconds to import.

        n_inputs = model.n_inputs
        if n_inputs is None and model.relative_lambda is None:
            n_inputs = max(1, round(PAPER_SHARE_OF_INPUTS * moments.n_inputs))
        if n_inputs is not None and n_inputs > moments.n_inputs:
            raise InputError(
                f"model.n_inputs is {n_inputs}, but the protocol has only {moments.n_inputs} "
                "inputs. Ask for fewer."
            )
        return fit_rowlasso(
            moments,
            self.selection,
            n_inputs=n_inputs,
            relative_lambda=model.relative_lambda,
            tolerance=model.tolerance,
            max_steps=self.settings.trainer.max_steps,
            accelerator=self.settings.trainer.accelerator,
        )


def _selection_targets(settings: Train, names: tuple[str, ...]) -> list[int]:
    chosen = settings.model.selection_targets if isinstance(settings.model, RowLasso) else ()
    for name in chosen:
        if name not in names:
            raise InputError(
                f"model.selection_targets: '{name}' is no target. {suggest(name, names)}"
            )
    return [names.index(name) for name in chosen or headline_names(names)]


def _check_cohort(cohort: Sequence[Member]) -> None:
    first = cohort[0]
    if first.role != "train":
        raise InputError("every subject has the role 'test'. Give at least one the role 'train'.")
    for kind in B1_MAPS:
        has_map = getattr(first, kind, None) is not None
        for other in cohort:
            if other.role == "train" and (getattr(other, kind, None) is not None) != has_map:
                raise InputError(
                    f"of the subjects '{first.subject}' and '{other.subject}', only one has a "
                    f"{kind}. It is an input of the model, so give it for all or for none."
                )


def _check_no_copies(subjects: Sequence[Subject]) -> None:
    """Two animals in one image are two subjects, but only if their masks do not overlap."""
    for first, second in combinations(subjects, 2):
        same_images = first.role == "train" and first.fingerprint == second.fingerprint
        if same_images and (first.grid.mask & second.grid.mask).any():
            raise InputError(
                f"the subjects '{first.name}' and '{second.name}' have the same spectra, so "
                "neither can be held out. Check their rows in the table."
            )


def _write_inputs(path: Path, card: ModelCard, retained: list[int], folds: list[list[int]]) -> None:
    write_csv(
        path,
        [
            {
                "input": column,
                "kind": entry.kind,
                "b1_ut": entry.b1_ut,
                "offset_ppm": entry.offset_ppm,
                "retained": int(column in retained),
                "folds_retaining": sum(column in inputs for inputs in folds),
            }
            for column, entry in enumerate(card.protocol.inputs)
        ],
    )
