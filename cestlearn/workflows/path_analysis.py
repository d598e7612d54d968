"""`analysis=path`: what each number of inputs costs in held-out error, for each way to select."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import torch
from torch import Tensor

from cestlearn.core.scan import is_position
from cestlearn.evaluation.curves import STANDARDISED, Curve
from cestlearn.evaluation.metrics import Score, score
from cestlearn.io.writers import Cell, write_csv
from cestlearn.models.card import ModelCard
from cestlearn.report.path import PathReport, summary_table, write_path_report
from cestlearn.selection.budgets import size_at_share
from cestlearn.selection.goal import Goal
from cestlearn.selection.moments import Moments
from cestlearn.selection.path import SelectionPath
from cestlearn.selection.random_subsets import random_subsets
from cestlearn.workflows import progress
from cestlearn.workflows.folds import Fold, fold_cautions, held_out_comparisons, scored_folds
from cestlearn.workflows.model_settings import Selection
from cestlearn.workflows.quality import write_quality
from cestlearn.workflows.run_folder import METRICS, REPORT, Outcome, results_folder
from cestlearn.workflows.scoring import Models
from cestlearn.workflows.selecting import PAPER_SHARE_OF_INPUTS, goal_of, requested_size, savings
from cestlearn.workflows.settings import PathAnalysis, Train
from cestlearn.workflows.study import load_study

_PAPER_SHARES = (55 / 110, PAPER_SHARE_OF_INPUTS, 3 / 110)


def run(settings: Train, analysis: PathAnalysis) -> Outcome:
    assert isinstance(settings.model, Selection)
    with results_folder(settings, "analysis", settings.model_dump(mode="json")) as folder:
        study = load_study(settings)
        card, folds = study.card, scored_folds(study, settings)
        goal = goal_of(settings.model, card, folds[-1].moments)
        sizes = _shown_sizes(analysis, goal, len(card.protocol.inputs))
        curves: dict[tuple[str, str], Curve] = {}
        trained: list[tuple[Fold, Models]] = []
        for fold in progress.each(folds, "Selecting every size", "fold"):
            paths = {str(method): _path(fold.moments, goal, method) for method in analysis.methods}
            for curve in _curves(fold, paths, goal, analysis.n_random, settings.seed):
                earlier = curves.get((curve.method, curve.subject))
                curves[curve.method, curve.subject] = earlier.joined(curve) if earlier else curve
            models = {f"{name} {n}": path[n] for name, path in paths.items() for n in sizes}
            trained.append((fold, {"linear": fold.linear} | models))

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
            steps=study.subjects[0].steps,
            cautions=study.cautions + fold_cautions(folds),
            qualities=study.qualities,
        )
        write_quality(folder, study.qualities)
        write_csv(folder / METRICS, _metric_rows(scores))
        write_csv(folder / "path.csv", _error_rows(report.curves))
        write_csv(folder / "selections.csv", _selection_rows(card, paths))
        write_path_report(folder / REPORT, report)
    return Outcome(report.title, summary_table(report), report.cautions, settings.out / REPORT)


def _shown_sizes(analysis: PathAnalysis, goal: Goal, n_inputs: int) -> list[int]:
    wanted = sorted(analysis.sizes, reverse=True)
    sizes = [requested_size(goal, size, n_inputs, "analysis.sizes has") for size in wanted]
    sizes = sizes or [size_at_share(goal, share, n_inputs) for share in _PAPER_SHARES]
    return list(dict.fromkeys(sizes))


def _path(moments: Moments, goal: Goal, method: str) -> SelectionPath:
    if method == "rowlasso_all":
        goal, method = replace(goal, weights=(1.0,) * len(goal.weights)), "rowlasso"
    return SelectionPath(moments, goal, method)


def _curves(
    fold: Fold, paths: dict[str, SelectionPath], goal: Goal, n_random: int, seed: int
) -> Iterator[Curve]:
    """Every fold draws the same random subsets, so that a draw is one protocol throughout."""
    training = fold.moments
    for subject in fold.scored:
        held = Moments.of(*subject.pairs(fold.voxels))
        errors: dict[str, Tensor] = {"linear": held.squared_errors(fold.linear)[None, None]}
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


def _metric_rows(scores: Sequence[Score]) -> Iterator[dict[str, Cell]]:
    for entry in scores:
        method, _, size = entry.model.partition(" ")
        yield asdict(entry) | {"model": method, "size": size or entry.n_inputs}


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


def _selection_rows(card: ModelCard, paths: dict[str, SelectionPath]) -> Iterator[dict[str, Cell]]:
    for method, path in paths.items():
        for size, model in path.items():
            row: dict[str, Cell] = {"model": method, "size": size, **savings(card, model.inputs)}
            yield row | {"inputs": " ".join(map(str, model.inputs))}
