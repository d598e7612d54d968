"""`analysis=undersampling`: is a plain fit of fewer offsets as good as a learned selection?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import torch

from cestlearn.analyses.shared import Page, study_sentences
from cestlearn.analyses.undersampling.records import Acceleration
from cestlearn.analyses.undersampling.report import (
    summary_table,
    undersampling_sentences,
    write_undersampling_report,
)
from cestlearn.core import progress
from cestlearn.core.cautions import caution, collect_cautions
from cestlearn.core.errors import InputError
from cestlearn.core.protocol import match_offsets
from cestlearn.core.scan import Spectra
from cestlearn.evaluation.metrics import Prediction
from cestlearn.experiments.cohort import Subject
from cestlearn.experiments.folds import (
    Fold,
    check_folds,
    held_out_comparisons,
    held_out_responses,
    scored_folds,
)
from cestlearn.experiments.lesion_regions import lesion_contrasts
from cestlearn.experiments.parts import pooled
from cestlearn.experiments.scoring import Models, run_folder, write_lesion_tables
from cestlearn.experiments.selecting import goal_of
from cestlearn.experiments.study import study_of
from cestlearn.io.output_folders import METRICS, REPORT, Outcome
from cestlearn.io.writers import Cell, write_csv
from cestlearn.models.card import ModelCard
from cestlearn.physics.signal_model import SignalModel
from cestlearn.pipeline.conventional import correct_and_fit, correct_scan, fit_corrected
from cestlearn.pipeline.quality import write_quality
from cestlearn.report.sensitivity import lesion_sections
from cestlearn.selection.budgets import size_within_inputs
from cestlearn.selection.path import SelectionPath
from cestlearn.settings.analyses import Undersampling
from cestlearn.settings.experiments import Train
from cestlearn.settings.learners import Selection
from cestlearn.settings.scans import FitSettings

_PATTERNS = {1.5: ("011", "101", "110"), 2.0: ("10", "01"), 3.0: ("100", "010", "001")}
"""For each reduction factor, which of the ascending offsets are kept, repeating."""


def run(settings: Train, analysis: Undersampling) -> Outcome:
    """Fit each pattern of offsets, select as many inputs, and write the tables and report."""
    assert isinstance(settings.model, Selection)
    with run_folder(settings) as (folder, cautions):
        study = study_of(settings, keep_scans=True)
        card, folds = study.card, scored_folds(study, settings.split)
        assert card.pools is not None
        trained = _learned(settings.model, card, folds)
        learned, responses = held_out_comparisons(trained), held_out_responses(trained)
        subjects = {subject.name: subject for subject in study.subjects}
        fits, refusals = defaultdict(list), {}
        for comparison in progress.each(learned, "Fitting fewer offsets", "subject"):
            subject = subjects[comparison.subject]
            with collect_cautions(silent=True):  # The full scan's fit has raised its own.
                results = list(_fits(subject, settings.targets, card.pools, analysis))
            for pattern, result in results:
                if isinstance(result, InputError):
                    cause = str(result).partition(". ")[0]  # Its remedy is for a real scan.
                    refusals[pattern] = f"The pattern {pattern} is left out ({cause})."
                else:
                    fits[pattern].append(replace(comparison, predictions=(result,)))
        accelerations = []
        for index, (factor, patterns) in enumerate(_PATTERNS.items()):
            renamed = (replace(c.predictions[index], model=card.name) for c in learned)
            models = [replace(c, predictions=(p,)) for c, p in zip(learned, renamed, strict=True)]
            fitted = {p: fits[p] for p in patterns if p not in refusals}
            label = _label(card, factor)
            own = [replace(r, model=card.name) for r in responses if r.model == label]
            accelerations.append(Acceleration(factor, models, fitted, own))
        check_folds(folds)
        for text in refusals.values():
            caution(text)
        if analysis.correct_first:
            caution(
                "The fits' corrections saw every offset, so the fits look much better than a "
                "shorter scan would be."
            )
        write_csv(folder / METRICS, _rows(accelerations))
        contrasts = lesion_contrasts(analysis, learned)
        write_lesion_tables(folder, responses, contrasts)
        methods = study_sentences(
            study, folds, undersampling_sentences(card, settings.model, analysis, list(_PATTERNS))
        )
        page = Page(
            "Fewer offsets: fitted, or learned", card.simulated, cautions, study.qualities, methods
        )
        write_quality(folder, study.qualities)
        lesions = lesion_sections(responses, contrasts)
        write_undersampling_report(folder / REPORT, page, accelerations, lesions)
    return Outcome(page.title, summary_table(accelerations), settings.out / REPORT)


def _learned(model: Selection, card: ModelCard, folds: Sequence[Fold]) -> list[tuple[Fold, Models]]:
    """Select each fold's model for each reduction factor."""
    goal = goal_of(model, card, folds[-1].moments)
    sizes = [size_within_inputs(goal, round(len(card.protocol.inputs) / r)) for r in _PATTERNS]
    trained: list[tuple[Fold, Models]] = []
    for fold in progress.each(folds, "Selecting", "fold"):
        path = SelectionPath(pooled(fold.parts, model.pathology), goal, card.name)
        models = {_label(card, r): path[n] for r, n in zip(_PATTERNS, sizes, strict=True)}
        trained.append((fold, models))
    return trained


def _label(card: ModelCard, factor: float) -> str:
    return f"{card.name} R={factor:g}"


def _fits(
    subject: Subject, targets: FitSettings, table: SignalModel, analysis: Undersampling
) -> Iterator[tuple[str, Prediction | InputError]]:
    """Yield each pattern's fit, or why the pattern cannot determine the pools."""
    assert subject.scan is not None
    scan, levels = subject.scan
    acquired = min((level.offsets_ppm for level in levels), key=len)
    corrected = None
    if analysis.correct_first:
        # Resampling would put offsets there that the patterns do not count.
        unresampled = targets.model_copy(update={"resample_ppm": None})
        corrected = correct_scan(scan, levels, unresampled, table)
    for pattern in (pattern for patterns in _PATTERNS.values() for pattern in patterns):
        kept = acquired[[pattern[i % len(pattern)] == "1" for i in range(len(acquired))]]
        try:
            if corrected:
                fewer = replace(corrected, spectra=_only(corrected.spectra, kept))
                maps = fit_corrected(scan, fewer, targets, table).maps
            else:
                maps = correct_and_fit(scan, [_only(s, kept) for s in levels], targets, table).maps
        except InputError as error:
            yield pattern, error
        else:
            n_inputs = len(kept) * len(levels) + (scan.b1_map is not None and len(levels) > 1)
            maps = maps.select(subject.targets.names)
            yield pattern, Prediction(f"fit {pattern}", n_inputs, maps)


def _only(spectra: Spectra, offsets_ppm: torch.Tensor) -> Spectra:
    kept = match_offsets(spectra.offsets_ppm, offsets_ppm)[1]
    return replace(spectra, z=spectra.z[:, kept], offsets_ppm=spectra.offsets_ppm[kept])


def _rows(accelerations: Sequence[Acceleration]) -> Iterator[dict[str, Cell]]:
    for acceleration in accelerations:
        for scores in acceleration.scores.values():
            yield from (asdict(entry) | {"factor": acceleration.factor} for entry in scores)
