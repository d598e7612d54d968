"""Tables of text for the terminal and the report. The first row is the header."""

import math
from collections.abc import Callable, Sequence

import torch

from cestlearn.core.scan import ParameterMaps, headline_names, is_position, unit_of
from cestlearn.core.status import EXPLANATIONS, count_statuses
from cestlearn.core.tensors import quantiles_of
from cestlearn.evaluation.metrics import Score, mean_over, whole_mask
from cestlearn.evaluation.regions import RegionSummary
from cestlearn.evaluation.splits import Split

Table = list[list[str]]

SPLIT_NAMES = {
    Split.LEFT_OUT: "left out in turn",
    Split.BLOCKED: "blocked hold-out",
    Split.TEST: "test",
    Split.TRAINED_ON: "trained on",
}


def format_error(target: str, error: float) -> str:
    if math.isnan(error):
        return "n/a"
    return f"{error:.3f} ppm" if is_position(target) else f"{error:.1%}"


def error_table(scores: Sequence[Score], against: str, measure: str = "error") -> Table:
    """Whole-mask errors, as means over the subjects of each split."""
    rows = whole_mask(scores, against)
    labels = {}
    for split, description in SPLIT_NAMES.items():
        names = {entry.subject for entry in rows if entry.split == split}
        labels[split] = f"{names.pop() if len(names) == 1 else len(names)} ({description})"
    return _grouped(rows, ["subjects"], lambda entry: (labels[entry.split],), measure)


def region_table(scores: Sequence[Score]) -> Table:
    """Errors against the fit for each subject and region."""
    rows = [entry for entry in scores if entry.against == "fit"]
    return _grouped(rows, ["subject", "region"], lambda entry: (entry.subject, entry.region))


def _grouped(
    scores: Sequence[Score],
    headings: list[str],
    key: Callable[[Score], tuple[str, ...]],
    measure: str = "error",
) -> Table:
    targets = headline_names(tuple(dict.fromkeys(entry.target for entry in scores)))
    groups: dict[tuple[str, ...], dict[str, list[Score]]] = {}
    for entry in scores:
        groups.setdefault(key(entry), {}).setdefault(entry.model, []).append(entry)
    table = [[*headings, "model", "inputs", *map(short_name, targets)]]
    for labels, by_model in groups.items():
        for model, group in by_model.items():
            fewest, most = min(s.n_inputs for s in group), max(s.n_inputs for s in group)
            inputs = str(most) if fewest == most else f"{fewest} to {most}"
            errors = [_cell(group, target, measure) for target in targets]
            table.append([*labels, model, inputs, *errors])
    return table


def _cell(scores: Sequence[Score], target: str, measure: str) -> str:
    value = mean_over(scores, target, measure)
    if measure == "error":
        return format_error(target, value)
    return format_share(value) if measure == "coverage" else f"{value:.2f}"


def format_share(share: float, digits: int = 0) -> str:
    return "n/a" if math.isnan(share) else f"{share:.{digits}%}"


def level_name(b1_ut: float | None) -> str:
    return "frames" if b1_ut is None else f"{b1_ut:g} µT"


def short_name(name: str) -> str:
    return name.removesuffix("_amplitude")


def median_table(subject: str, maps: ParameterMaps) -> Table:
    names = headline_names(maps.names)
    medians = [f"{float(maps[name].nanmedian()):.4f}" for name in names]
    voxels = f"{int(maps.usable.sum())} of {len(maps.status)}"
    return [["subject", "voxels", *map(short_name, names)], [subject, voxels, *medians]]


def parameter_table(maps: ParameterMaps) -> Table:
    table = [["map", "unit", "median", "5th percentile", "95th percentile"]]
    for name in maps.names:
        quantiles = quantiles_of(maps[name], (0.5, 0.05, 0.95))
        table.append([name, unit_of(name), *(f"{value:.4g}" for value in quantiles)])
    return table


def region_means_table(summaries: Sequence[RegionSummary], names: Sequence[str]) -> Table:
    rows: dict[str, list[str]] = {}
    for entry in summaries:
        if entry.map in names:
            row = rows.setdefault(entry.region, [entry.region, str(entry.n_voxels)])
            row.append(f"{entry.mean:.4f} ± {entry.sd:.4f}")
    return [["region", "voxels", *map(short_name, names)], *rows.values()]


def status_table(status: torch.Tensor) -> Table:
    counts = count_statuses(status)
    rows = [[str(code.value), EXPLANATIONS[code], str(count)] for code, count in counts.items()]
    return [["status", "meaning", "voxels in the mask"], *rows]
