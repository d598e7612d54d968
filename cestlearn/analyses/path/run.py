"""`analysis=path`: what each number of inputs costs in held-out error, for each way to select."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path

import torch
from torch import Tensor

from cestlearn.analyses.path.records import Curve
from cestlearn.analyses.path.report import PathReport, summary_table, write_path_report
from cestlearn.analyses.shared import Page, study_sentences
from cestlearn.core import progress
from cestlearn.core.errors import listed
from cestlearn.core.map_names import is_position
from cestlearn.evaluation.error_measures import STANDARDISED
from cestlearn.evaluation.lesion_contrast import KeptContrast
from cestlearn.evaluation.metrics import Score, score
from cestlearn.evaluation.sensitivity import Response
from cestlearn.experiments.folds import (
    Fold,
    check_folds,
    held_out_comparisons,
    held_out_responses,
    scored_folds,
)
from cestlearn.experiments.lesion_regions import lesion_contrasts
from cestlearn.experiments.parts import pooled
from cestlearn.experiments.scoring import Models, run_folder
from cestlearn.experiments.selecting import PAPER_SHARE_OF_INPUTS, goal_of, requested_size, savings
from cestlearn.experiments.study import study_of
from cestlearn.io.output_folders import LESIONS, METRICS, REPORT, SENSITIVITY, Outcome
from cestlearn.io.writers import Cell, write_csv
from cestlearn.models.card import ModelCard
from cestlearn.pipeline.quality import write_quality
from cestlearn.report.methods.paragraph import counted
from cestlearn.report.methods.training import lesion_sentences, selection_words
from cestlearn.selection.budgets import size_at_share
from cestlearn.selection.goal import Goal
from cestlearn.selection.least_squares import fit_least_squares
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import SelectionPath
from cestlearn.selection.random_subsets import random_subsets
from cestlearn.settings.analyses import FOR_ALL_TARGETS, PathAnalysis
from cestlearn.settings.experiments import Train
from cestlearn.settings.learners import RowLasso, Selection

_Paths = dict[str, SelectionPath]

_TOPIC = "Error against the number of inputs"
_PAPER_SHARES = (55 / 110, PAPER_SHARE_OF_INPUTS, 3 / 110)


def run(settings: Train, analysis: PathAnalysis) -> Outcome:
    """Select every size by every method in each fold, and write the tables and report."""
    assert isinstance(settings.model, Selection)
    with run_folder(settings) as (folder, cautions):
        study = study_of(settings)
        card, folds = study.card, scored_folds(study, settings.split)
        check_folds(folds)
        goal = goal_of(settings.model, card, folds[-1].moments)
        n_inputs = len(card.protocol.inputs)
        sizes = _shown_sizes(analysis, goal, n_inputs)
        curves: dict[tuple[str, str], Curve] = {}
        trained: list[tuple[Fold, Models]] = []
        every_size: list[tuple[Fold, Models]] = []
        for fold in progress.each(folds, "Selecting every size", "fold"):
            training = pooled(fold.parts, settings.model.pathology)
            paths = {str(method): _path(training, goal, method) for method in analysis.methods}
            for curve in _curves(fold, training, paths, goal, analysis.n_random, settings.seed):
                earlier = curves.get((curve.method, curve.subject))
                curves[curve.method, curve.subject] = earlier.joined(curve) if earlier else curve
            models = {"linear": fit_least_squares(training)}
            models |= {f"{name} {n}": path[n] for name, path in paths.items() for n in path}
            shown = ["linear", *(f"{name} {n}" for name in paths for n in sizes)]
            every_size.append((fold, models))
            trained.append((fold, {label: models[label] for label in shown}))

        progress.say("Drawing the report")
        comparisons = held_out_comparisons(trained)
        scores = [entry for comparison in comparisons for entry in score(comparison)]
        report = PathReport(
            card=card,
            driving=[card.target_names[target] for target in goal.targets],
            sizes=sizes,
            curves=list(curves.values()),
            retained={name: {n: m.inputs for n, m in p.items()} for name, p in paths.items()},
            comparisons=comparisons,
            scores=scores,
            responses=held_out_responses(every_size),
            contrasts=lesion_contrasts(analysis, comparisons),
        )
        write_quality(folder, study.qualities)
        _write_sized(folder / METRICS, Score, scores, n_inputs)
        _write_sized(folder / SENSITIVITY, Response, report.responses, n_inputs)
        _write_sized(folder / LESIONS, KeptContrast, report.contrasts, n_inputs)
        write_csv(folder / "path.csv", _error_rows(report.curves))
        write_csv(folder / "selections.csv", _selection_rows(card, paths))
        methods = study_sentences(study, folds, _sentences(card, settings.model, analysis))
        page = Page(_TOPIC, card.simulated, cautions, study.qualities, methods)
        write_path_report(folder / REPORT, page, report)
    return Outcome(page.title, summary_table(report), settings.out / REPORT, report.notes)


def _sentences(card: ModelCard, model: Selection, analysis: PathAnalysis) -> list[str]:
    """Describe the analysis for the methods paragraph."""
    ways = listed([f"by {selection_words(name)}" for name in analysis.methods])
    text = f"Subsets of every size were selected {ways}, and a linear projection [@linear] was "
    text += "fitted to each by least squares"
    if analysis.n_random:
        text += f", as it was to {counted(analysis.n_random, 'random subset')} of each size"
    return [f"{text}.", *lesion_sentences(card, {"every model": model})]


def _shown_sizes(analysis: PathAnalysis, goal: Goal, n_inputs: int) -> list[int]:
    wanted = sorted(analysis.sizes, reverse=True)
    sizes = [requested_size(goal, size, n_inputs, "analysis.sizes has") for size in wanted]
    sizes = sizes or [size_at_share(goal, share, n_inputs) for share in _PAPER_SHARES]
    return list(dict.fromkeys(sizes))


def _path(moments: Moments, goal: Goal, method: str) -> SelectionPath:
    if method == FOR_ALL_TARGETS:
        goal, method = replace(goal, weights=(1.0,) * len(goal.weights)), RowLasso.name
    return SelectionPath(moments, goal, method)


def _curves(
    fold: Fold, training: Moments, paths: _Paths, goal: Goal, n_random: int, seed: int
) -> Iterator[Curve]:
    """Yield each method's errors on each of the fold's scored subjects.

    Every fold draws the same random subsets, so that a draw is one protocol throughout.
    """
    linear = fit_least_squares(training)
    for subject in fold.scored:
        held = Moments.of(*subject.pairs(fold.voxels))
        errors: dict[str, Tensor] = {"linear": held.squared_errors(linear)[None, None]}
        for method, path in paths.items():
            errors[method] = torch.stack([held.squared_errors(m) for m in path.values()])[None]
        if n_random:
            generator = torch.Generator().manual_seed(seed)
            draws = (random_subsets(training, goal, generator) for _ in range(n_random))
            errors["random"] = torch.stack([held.squared_errors_of(*draw) for draw in draws])
        for method, squared in errors.items():
            standardised = goal.standardised_error(squared, training)[..., None] ** 2
            yield Curve(
                method,
                subject.name,
                fold.split,
                sizes=[training.n_inputs] if method == "linear" else goal.sizes,
                names=(*subject.targets.names, STANDARDISED),
                squared_errors=torch.cat([squared, standardised], dim=-1),
                mean=torch.cat([held.target_mean, torch.ones(1)]),
                n_voxels=held.count,
            )


def _write_sized(
    path: Path, kind: type, records: Sequence[Score | Response | KeptContrast], n_inputs: int
) -> None:
    """Write records, with each label such as "exchange 18" split into its method and its size."""
    rows = []
    for entry in records:
        method, _, size = entry.model.partition(" ")
        rows.append(vars(entry) | {"model": method, "size": size or n_inputs})
    write_csv(path, rows, [*(field.name for field in fields(kind)), "size"])


def _error_rows(curves: Sequence[Curve]) -> Iterator[dict[str, Cell]]:
    for curve in curves:
        for name in curve.names:
            rmse, relative = curve.rmse(name), not is_position(name) and name != STANDARDISED
            nrmse = curve.error(name).mean(dim=0) * (1 if relative else torch.nan)
            columns = torch.stack([rmse.mean(dim=0), nrmse, rmse.std(dim=0, correction=0)])
            for size, values in zip(curve.sizes, columns.T.tolist(), strict=True):
                row: dict[str, Cell] = {"model": curve.method, "size": size}
                row |= {"subject": curve.subject, "split": curve.split, "target": name}
                yield row | dict(zip(("rmse", "nrmse", "rmse_sd"), values, strict=True))


def _selection_rows(card: ModelCard, paths: _Paths) -> Iterator[dict[str, Cell]]:
    for method, path in paths.items():
        for size, model in path.items():
            row: dict[str, Cell] = {"model": method, "size": size, **savings(card, model.inputs)}
            yield row | {"inputs": " ".join(map(str, model.inputs))}
