"""Tables of the models' errors."""

from collections.abc import Callable, Sequence

from cestlearn.core.scan import headline_names
from cestlearn.evaluation.metrics import Score, mean_over, whole_mask
from cestlearn.evaluation.splits import SPLIT_NAMES
from cestlearn.plot.labels import format_error, short_name
from cestlearn.report.tables import Table, format_share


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
