"""A linear model for other programs: y = x B + intercept, with no standardisation left to do."""

from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import scipy.io

from cestlearn.io.writers import Cell, write_csv
from cestlearn.models.linear import LinearProjection


def write_coefficients(
    folder: Path,
    model: LinearProjection,
    target_names: Sequence[str],
    labels: Sequence[Mapping[str, Cell]],
) -> None:
    """Write coefficients.csv and coefficients.mat, with a row for each input.

    `labels` say what each input is. All their values but `kind` are numbers or None.
    """
    given = [name not in model.left_out_maps for name in target_names]
    target_names = list(compress(target_names, given))
    matrix, intercept = model.coefficients[given].T.numpy(), model.intercept[given].numpy()
    last = dict.fromkeys(labels[0]) | {"kind": "intercept"}
    rows = [
        {**label, **dict(zip(target_names, values.tolist(), strict=True))}
        for label, values in zip([*labels, last], [*matrix, intercept], strict=True)
    ]
    # Large coefficients of opposite sign cancel, so the usual six digits would show in the maps.
    write_csv(folder / "coefficients.csv", rows, digits=15)
    variables = {
        key: np.array([label[key] for label in labels], dtype=object if key == "kind" else float)
        for key in labels[0]
    }
    variables |= {"coefficients": matrix, "intercept": intercept}
    variables["target_names"] = np.array(target_names, dtype=object)
    scipy.io.savemat(folder / "coefficients.mat", variables)
