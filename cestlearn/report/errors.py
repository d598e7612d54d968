"""Tables of the models' errors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cestlearn.core.map_names import headline_names
from cestlearn.evaluation.metrics import Score
from cestlearn.evaluation.splits import SPLIT_NAMES
from cestlearn.evaluation.summaries import in_groups, score_table, target_means
from cestlearn.plot.labels import format_error, format_number, short_name
from cestlearn.report.tables import Table

if TYPE_CHECKING:
    from pandas import DataFrame

_STYLES = {"coverage": ".0%", "r_squared": ".2f"}


def error_table(scores: Sequence[Score], against: str = "fit", measure: str = "error") -> Table:
    """Tabulate a measure over the whole mask, as means over the subjects of each split."""
    table, labels = score_table(scores, against=against), {}
    for split, description in SPLIT_NAMES.items():
        names = table["subject"][table["split"] == split].unique()
        who = names[0] if len(names) == 1 else f"{len(names)} subjects"
        labels[split] = f"{who} ({description})"
    return _by_model(table.assign(subjects=table["split"].map(labels)), ["subjects"], measure)


def region_table(scores: Sequence[Score]) -> Table:
    """Tabulate the errors against the fit for each subject and region."""
    return _by_model(score_table(scores, regions=True), ["subject", "region"], "error")


def _by_model(scores: "DataFrame", headings: list[str], measure: str) -> Table:
    def cell(target: str, value: float) -> str:
        style = _STYLES.get(measure)
        return format_number(value, style) if style else format_error(target, value)

    targets = headline_names(tuple(scores["target"].unique()))
    scores, keys = in_groups(scores, headings), [*headings, "model"]
    means = target_means(scores, keys, measure)
    n_inputs = scores.groupby(keys, sort=False)["n_inputs"].agg(["min", "max"])
    table = [[*keys, "inputs", *map(short_name, targets)]]
    for key, fewest, most in n_inputs.itertuples():
        inputs = str(most) if fewest == most else f"{fewest} to {most}"
        table.append([*key, inputs, *(cell(target, means[key][target]) for target in targets)])
    return table
