import re
from pathlib import Path

import numpy as np
import pytest

from cestlearn import fit_spectra
from references.scans import OFFSETS, load, read_rows
from tests.helpers import TRAIN, figures, write_study

pytestmark = pytest.mark.usefixtures("small_samples", "remembered")


def where(path, **wanted):
    return [row for row in read_rows(Path(path)) if wanted.items() <= row.items()]


def test_undersampled_fits_are_fits_of_the_kept_offsets(run):
    write_study({"a": "train", "b": "test"})
    plain = ["targets=plain", "targets.b0_correction=false", "split=none"]
    printed = run(*TRAIN, "analysis=undersampling", *plain, "out=run")
    images = load("1.nii")
    z = images[..., 1:] / images[..., :1]
    full, half = (
        fit_spectra(z[..., s], OFFSETS[s])["noe_amplitude"] for s in (np.s_[:], np.s_[1::2])
    )
    rows = {
        row["model"]: row for row in where("run/metrics.csv", factor="2", target="noe_amplitude")
    }
    assert float(rows["fit 01"]["rmse"]) == pytest.approx(
        float((half - full).square().nanmean().sqrt()), rel=0.02
    )
    assert rows["fit 01"]["n_inputs"] == rows["rowlasso"]["n_inputs"] == "27"
    totals = {
        model: sum(
            float(r["nrmse"])
            for r in where("run/metrics.csv", model=model)
            if re.fullmatch("(?!water).*_amplitude", r["target"])
        )
        for model in ("fit 01", "fit 10")
    }
    assert (
        f"{min(totals, key=totals.get)} " in printed
        and f"{max(totals, key=totals.get)} " not in printed
    )
    assert "pattern 001 is left out" in printed  # It has no sample near the NOE pool.
    assert {"Errors (test set)", "Maps of b at R = 3"} <= figures("run/report.html").keys()


def test_corrections_on_the_kept_offsets_alone_cost_the_fit_accuracy(run, without_figures):
    errors = []
    for first in ("true", "false"):
        cohort = ["data.n_healthy=1", "data.shape=[20,24,2]", "split=none"]
        run(
            "train",
            "experiment=paper_undersampling",
            "data.normalisation=auto",
            *cohort,
            f"analysis.correct_first={first}",
            f"out={first}",
        )
        key = {"model": "fit 01", "target": "noe_amplitude", "against": "fit", "region": "all"}
        errors.append(float(where(f"{first}/metrics.csv", **key)[0]["rmse"]))
    assert errors[1] > 1.2 * errors[0]
