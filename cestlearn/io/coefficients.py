"""A linear model for other programs: y = x B + intercept, with no standardisation left to do."""

from pathlib import Path

import numpy as np
import scipy.io

from cestlearn.io.writers import Cell, write_csv
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection


def write_coefficients(folder: Path, model: LinearProjection, card: ModelCard) -> None:
    inputs = [card.protocol.inputs[column] for column in model.inputs]
    matrix, intercept = model.coefficients.T.numpy(), model.intercept.numpy()
    labels: list[dict[str, Cell]] = [
        {"input": column, "kind": e.kind, "b1_ut": e.b1_ut, "offset_ppm": e.offset_ppm}
        for column, e in zip(model.inputs, inputs, strict=True)
    ]
    labels.append({"input": None, "kind": "intercept", "b1_ut": None, "offset_ppm": None})
    rows = [
        label | dict(zip(card.target_names, values.tolist(), strict=True))
        for label, values in zip(labels, [*matrix, intercept], strict=True)
    ]
    # Large coefficients of opposite sign cancel, so the usual six digits would show in the maps.
    write_csv(folder / "coefficients.csv", rows, digits=15)
    variables = {
        "coefficients": matrix,
        "intercept": intercept,
        "columns": np.array(model.inputs, dtype=float) + 1,
        "kinds": np.array([entry.kind for entry in inputs], dtype=object),
        "b1_ut": np.array([entry.b1_ut for entry in inputs], dtype=float),
        "offsets_ppm": np.array([entry.offset_ppm for entry in inputs], dtype=float),
        "target_names": np.array(card.target_names, dtype=object),
    }
    scipy.io.savemat(folder / "coefficients.mat", variables)
