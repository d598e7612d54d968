"""Sensitivity and lesion contrast, in tables, figures and sentences."""

import math
from collections.abc import Iterator, Mapping, Sequence

from cestlearn.evaluation.lesion_contrast import KeptContrast, mean_contrasts
from cestlearn.evaluation.metrics import Score
from cestlearn.evaluation.sensitivity import Matrix, Response, mean_shares, own_shares
from cestlearn.evaluation.splits import SPLIT_NAMES, Split
from cestlearn.evaluation.summaries import pivot
from cestlearn.plot.labels import short_name
from cestlearn.plot.model_errors import sensitivity_matrices
from cestlearn.report.errors import error_table
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed
from cestlearn.report.tables import Table, format_share

MEANING = "Sensitivity is the share of a change in one pool that the pool's own map shows."
LOWEST = f"{MEANING} The table gives each model's lowest sensitivity."


def lowest_sensitivities(responses: Sequence[Response]) -> dict[tuple[Split, str], str]:
    """Format the sensitivity of the pool that is seen worst, as "82% amide", by split and model."""
    shares = mean_shares(responses, ["split", "model"]).dropna().reset_index()
    own = shares[shares["pool"] == shares["map"]]
    lowest = own.sort_values("share", kind="stable").drop_duplicates(["split", "model"])
    return {(split, model): f"{v:.0%} {pool}" for split, model, pool, _, v in lowest.to_numpy()}


def contrast_ranges(contrasts: Sequence[KeptContrast]) -> dict[str, str]:
    """Format the lowest and the highest share of a lesion's contrast that each model keeps."""
    known: dict[str, list[float]] = {kept.model: [] for kept in contrasts}
    for (_, _, model), shares in _means(contrasts).items():
        known[model] += (share for share in shares.values() if not math.isnan(share))
    return {model: f"{min(own):.0%} to {max(own):.0%}" for model, own in known.items() if own}


def overview_table(
    scores: Sequence[Score], responses: Sequence[Response], contrasts: Sequence[KeptContrast]
) -> Table:
    """Set each model's sensitivity and the contrast that it keeps under its errors."""
    header, *errors = error_table(scores)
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
            images=[embed(sensitivity_matrices(matrices))],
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
        "Contrast kept is the lesion's mean minus the healthy region's, as a share of that "
        f"difference in the {_reference(contrasts)}. It is n/a where the two regions differ by "
        "under 10%."
    )


def _cells(shares: Mapping[str, float], maps: Sequence[str]) -> list[str]:
    known = {short_name(name): format_share(share) for name, share in shares.items()}
    return [known.get(name, "") for name in maps]


def _matrices(responses: Sequence[Response]) -> dict[str, Matrix]:
    """Return each model's matrix over the cross-validation, or else over the test subjects."""
    shares = mean_shares((r for r in responses if r.split == responses[0].split), ["model"])
    return {model: pivot(shares[model]) for model in shares.index.unique("model")}
