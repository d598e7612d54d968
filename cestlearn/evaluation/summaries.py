"""Records as DataFrames, and their means over subjects. Groups keep the order of the records."""

import math
from collections.abc import Collection, Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import torch

from cestlearn.evaluation.error_measures import standardised_error
from cestlearn.evaluation.metrics import Score
from cestlearn.evaluation.regions import WHOLE_MASK

if TYPE_CHECKING:
    from pandas import DataFrame, Series


def table_of(records: Iterable[Any], kind: type) -> "DataFrame":
    """Return one row for each dataclass of this `kind`, and one column for each of its fields."""
    import pandas as pd  # Importing it at the top would slow the start of `fit` and `predict`.

    table = pd.DataFrame(map(vars, records), columns=[field.name for field in fields(kind)])
    return table.astype({field.name: float for field in fields(kind) if field.type is float})


def in_groups(table: "DataFrame", by: list[str]) -> "DataFrame":
    """Reorder the rows so that those which agree in the columns `by` follow each other."""
    return table.iloc[table.groupby(by, sort=False).ngroup().to_numpy().argsort(kind="stable")]


def finite_means(table: "DataFrame", by: list[str]) -> "DataFrame":
    """Average the finite values of every numeric column, in the groups of the columns `by`."""
    finite = table.replace([math.inf, -math.inf], math.nan)
    return finite.groupby(by, sort=False, dropna=False).mean(numeric_only=True)


def pivot(values: "Series") -> dict[Any, dict[Any, float]]:
    """Nest values by all but the last level of their index, then by that. Gaps become NaN."""
    rows, columns = values.droplevel(-1).index.unique(), values.index.unique(-1)
    return values.unstack().reindex(index=rows, columns=columns).to_dict("index")


def score_table(
    scores: Iterable[Score],
    targets: Collection[str] | None = None,
    against: str = "fit",
    regions: bool = False,
) -> "DataFrame":
    """Tabulate the whole mask's scores, or every region's, with `Score.error` as a column."""
    kept = [s for s in scores if s.against == against and (regions or s.region == WHOLE_MASK)]
    kept = [s for s in kept if targets is None or s.target in targets]
    return table_of(kept, Score).assign(error=[entry.error for entry in kept])


def target_means(
    scores: "DataFrame", by: list[str], measure: str = "error"
) -> dict[Any, dict[str, float]]:
    """Average a column of a `score_table` over subjects, by group and then by target."""
    return pivot(_means(scores, [*by, "target"], measure))


def subject_errors(scores: "DataFrame", by: list[str]) -> "DataFrame":
    """Return each subject's standardised `error` in each group of a `score_table`."""
    groups = scores.groupby([*by, "subject"], sort=False)["standardised"]
    errors = groups.agg(lambda own: standardised_error(torch.tensor(own.to_numpy()) ** 2).item())
    return errors.reset_index(name="error")


def summarise_scores(scores: "DataFrame", by: list[str]) -> "DataFrame":
    """Give each group of a `score_table` its mean standardised `error`, coverage and flags."""
    summary = scores.groupby(by, sort=False).agg(
        n_subjects=("subject", "nunique"),
        n_inputs=("n_inputs", "max"),
        coverage=("coverage", "mean"),
        flagged=("flagged", "mean"),
    )
    return summary.assign(error=_means(subject_errors(scores, by), by, "error"))


def _means(table: "DataFrame", by: list[str], column: str) -> "Series":
    """Average a column by group. One NaN makes a mean NaN, so that no subject's failure is lost."""
    groups = table.groupby(by, sort=False)[column]
    return groups.mean().where(groups.count() == groups.size())
