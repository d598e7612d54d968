"""The sensitivity matrix: how each amplitude map responds when one pool changes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cestlearn.evaluation.splits import Split
from cestlearn.evaluation.summaries import finite_means, pivot, table_of

if TYPE_CHECKING:
    from pandas import Series

Matrix = dict[str, dict[str, float]]
"""Shares by the pool that changes, then by the pool whose amplitude map responds."""


@dataclass(frozen=True)
class Response:
    """A row of `sensitivity.csv`. Shares are of the change in the pool's own fitted amplitude."""

    model: str
    n_inputs: int
    subject: str
    split: Split
    pool: str
    """The pool that is halved."""
    target: str
    share: float
    """The change in the model's map of `target`."""
    fit_share: float
    """The change in the fit's map of `target`. It is 1 for the pool's own amplitude."""


def mean_shares(responses: Iterable[Response], by: list[str]) -> "Series":
    """Average the shares over subjects, indexed by the columns `by`, then `pool` and `map`.

    Another pool's map has the leak: its share beyond the one that the fit shows there.
    """
    table = table_of(responses, Response)
    table["map"] = table["target"].str.removesuffix("_amplitude")
    table["share"] -= table["fit_share"].where(table["map"] != table["pool"], 0)
    return finite_means(table, [*by, "pool", "map"])["share"]


def mean_matrix(responses: Iterable[Response]) -> Matrix:
    """Return the `mean_shares` of one model as a matrix."""
    return pivot(mean_shares(responses, []))


def own_shares(matrix: Matrix) -> dict[str, float]:
    """Return for each pool the share of its change that its own map shows."""
    return {pool: row[pool] for pool, row in matrix.items()}


def largest_leaks(matrix: Matrix) -> dict[str, float]:
    """Return for each pool the largest share of its change that leaks into another map."""
    return {
        pool: max((abs(value) for shown, value in row.items() if shown != pool), default=0.0)
        for pool, row in matrix.items()
    }
