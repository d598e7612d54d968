"""Sensitivity and lesion contrast, in tables, figures and sentences."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cestlearn.evaluation.lesion_contrast import KeptContrast, mean_contrasts
from cestlearn.evaluation.metrics import Score
from cestlearn.evaluation.sensitivity import Matrix, Response, mean_matrix, own_shares
from cestlearn.evaluation.splits import SPLIT_NAMES, Split
from cestlearn.models.sensitivity import Sensitivity
from cestlearn.plot.figures import new_figure
from cestlearn.plot.labels import short_name
from cestlearn.report.errors import error_table
from cestlearn.report.page import Section, embed
from cestlearn.report.tables import Table, format_share

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEANING = "Sensitivity is the share of a change in one pool that the pool's own map shows."
_MATRICES_PER_ROW = 4


def sensitivity_sentences(sensitivity: Sensitivity | None) -> list[str]:
    """State what a model file remembers of its sensitivity."""
    if not (sensitivity and sensitivity.shares):
        return []
    shares = ", ".join(f"{pool} {share:.0%}" for pool, share in sensitivity.shares.items())
    return [
        f"Of a change in one pool, the model's own map shows: {shares}. At most "
        f"{max(sensitivity.leaks.values()):.0%} of the change leaks into another map."
    ]


def lowest_sensitivity(responses: Iterable[Response], model: str, split: Split) -> str:
    """Format the sensitivity of the pool that a model sees worst, as in "82% amide"."""
    shares = own_shares(mean_matrix(r for r in responses if (r.model, r.split) == (model, split)))
    pool = min(shares, key=shares.__getitem__, default=None)
    return "n/a" if pool is None else f"{shares[pool]:.0%} {pool}"


def contrast_range(contrasts: Sequence[KeptContrast], model: str) -> str:
    """Format the lowest and highest share of a lesion's contrast that a model keeps."""
    means = _means(contrasts)
    own = [shares.values() for (_, _, name), shares in means.items() if name == model]
    known = [share for shares in own for share in shares if not math.isnan(share)]
    return f"{min(known):.0%} to {max(known):.0%}" if known else "n/a"


def overview_table(
    scores: Sequence[Score], responses: Sequence[Response], contrasts: Sequence[KeptContrast]
) -> Table:
    """Set each model's sensitivity and the contrast that it keeps under its errors."""
    header, *errors = error_table(scores, "fit")
    maps, table = header[3:], [["measure", *header], *(["error", *row] for row in errors)]
    for model, matrix in _matrices(responses).items():
        subjects, _, n_inputs, *_ = next(row for row in errors if row[1] == model)
        table.append(["sensitivity", subjects, model, n_inputs, *_cells(own_shares(matrix), maps)])
    for (lesion, healthy, model), shares in _means(contrasts).items():
        n_inputs = next(row[2] for row in reversed(errors) if row[1] == model)
        where = lesion if healthy.endswith("contralateral") else f"{lesion} - {healthy}"
        table.append(["contrast kept", where, model, n_inputs, *_cells(shares, maps)])
    return table


def overview_notes(responses: Sequence[Response], contrasts: Sequence[KeptContrast]) -> list[str]:
    """Say what the rows of `overview_table` mean, besides the errors."""
    return [text for text, rows in ((MEANING, responses), (_kept(contrasts), contrasts)) if rows]


def lesion_sections(
    responses: Sequence[Response], contrasts: Sequence[KeptContrast]
) -> Iterator[Section]:
    """Yield the sensitivity matrices, and the contrast kept in labelled lesions."""
    if matrices := _matrices(responses):
        yield Section(
            f"Sensitivity ({SPLIT_NAMES[responses[0].split]})",
            "In each row one pool is halved in the scored voxels. The outlined cell is the share "
            "of that change which its own map shows, and should be 100%. The other cells are "
            "what leaks into the other maps, beyond what the fit shows there, and should be 0%. "
            "The colour is the distance from that ideal. sensitivity.csv has each subject.",
            images=[embed(_matrix_figure(matrices))],
        )
    if means := _means(contrasts):
        maps = list(map(short_name, next(iter(means.values()))))
        rows = [[*key, *_cells(shares, maps)] for key, shares in means.items()]
        header = ["lesion", "healthy", "model", *maps]
        yield Section("Lesion contrast kept", _kept(contrasts), [header, *rows])


def _means(contrasts: Sequence[KeptContrast]) -> dict[tuple[str, str, str], dict[str, float]]:
    """Average the shares against the truth, or without a truth against the fit."""
    return mean_contrasts(contrasts, _reference(contrasts))


def _reference(contrasts: Sequence[KeptContrast]) -> str:
    return "truth" if any(kept.against == "truth" for kept in contrasts) else "fit"


def _kept(contrasts: Sequence[KeptContrast]) -> str:
    return (
        "Contrast kept is the lesion's mean minus the healthy region's, as a share of the same in "
        f"the {_reference(contrasts)}. It is n/a where the two regions differ by under 10%."
    )


def _cells(shares: Mapping[str, float], maps: Sequence[str]) -> list[str]:
    known = {short_name(name): format_share(share) for name, share in shares.items()}
    return [known.get(name, "") for name in maps]


def _matrices(responses: Sequence[Response]) -> dict[str, Matrix]:
    """For each model, over the cross-validation, or without one over the test subjects."""
    by_model: dict[str, list[Response]] = {}
    for row in responses:
        if row.split == responses[0].split:
            by_model.setdefault(row.model, []).append(row)
    return {model: mean_matrix(rows) for model, rows in by_model.items()}


def _matrix_figure(matrices: Mapping[str, Matrix]) -> "Figure":
    from matplotlib.patches import Rectangle  # `predict` uses this module, and draws no figure.

    n_columns = min(len(matrices), _MATRICES_PER_ROW)
    n_rows = math.ceil(len(matrices) / n_columns)
    side = max(1.2 + 0.5 * max(len(row) for m in matrices.values() for row in m.values()), 2.6)
    figure = new_figure(side * n_columns, 0.9 * side * n_rows)
    for position, (model, matrix) in enumerate(matrices.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, position)
        pools, maps = list(matrix), list(next(iter(matrix.values())))
        shares = np.array([[matrix[pool][name] for name in maps] for pool in pools])
        ideal = np.equal.outer(pools, maps)
        axes.imshow(np.abs(shares - ideal), cmap="Reds", vmin=0, vmax=0.5, aspect="auto")
        for (row, column), share in np.ndenumerate(shares):
            colour = "w" if abs(share - ideal[row, column]) > 0.3 else "k"
            text = f"{round(100 * share)}%"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
            if ideal[row, column]:
                axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False))
        axes.set_xticks(range(len(maps)), maps, fontsize=9, rotation=30, ha="right")
        axes.set_yticks(range(len(pools)), pools, fontsize=9)
        axes.set(xlabel="map", ylabel="pool that changes")
        axes.set_title(model, fontsize=10)
    return figure
