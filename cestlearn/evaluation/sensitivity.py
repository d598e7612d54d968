"""The sensitivity matrix: how each amplitude map responds when one pool changes."""

from collections.abc import Iterable
from dataclasses import dataclass

from cestlearn.evaluation.splits import Split
from cestlearn.evaluation.trials import finite_mean

Matrix = dict[str, dict[str, float]]
"""By the pool that changes, then by the pool whose amplitude map responds."""


@dataclass(frozen=True)
class Response:
    """A row of `sensitivity.csv`. Shares are of the change in the pool's own fitted amplitude."""

    model: str
    n_inputs: int
    subject: str
    split: Split
    pool: str
    """The one that is halved."""
    target: str
    share: float
    """The change in the model's map of `target`."""
    fit_share: float
    """The change in the fit's map of `target`. It is 1 for the pool's own amplitude."""


def mean_matrix(responses: Iterable[Response]) -> Matrix:
    """Average over subjects. Off the diagonal stands the leak: the share beyond the fit's."""
    cells: dict[str, dict[str, list[float]]] = {}
    for row in responses:
        shown = row.target.removesuffix("_amplitude")
        value = row.share if shown == row.pool else row.share - row.fit_share
        cells.setdefault(row.pool, {}).setdefault(shown, []).append(value)
    return {
        pool: {shown: finite_mean(values) for shown, values in row.items()}
        for pool, row in cells.items()
    }


def own_shares(matrix: Matrix) -> dict[str, float]:
    """For each pool, the share of its change that its own map shows."""
    return {pool: row[pool] for pool, row in matrix.items()}


def largest_leaks(matrix: Matrix) -> dict[str, float]:
    """For each pool, the largest share of its change that leaks into another map."""
    return {
        pool: max((abs(value) for shown, value in row.items() if shown != pool), default=0.0)
        for pool, row in matrix.items()
    }
