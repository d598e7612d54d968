from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import chi2

from cestlearn import load_model
from cestlearn.training.calibration import fit_domain
from references.scans import load, raw_images, read_rows, save, save_offsets, write_rows
from tests.helpers import figures, write_matrices


def test_the_limit_for_gaussian_inputs_is_the_chi_squared_quantile():
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(40, 40, generator=generator) / 6 + torch.eye(40)
    x, held = (torch.randn(n, 40, generator=generator) @ mixing for n in (12000, 4000))
    domain = fit_domain(x, [(x, held)])
    assert domain.limit == pytest.approx(np.sqrt(chi2.ppf(0.99, 40) / 40), rel=0.03)


def test_the_gap_between_two_tissues_is_outside():
    x = 0.1 * torch.randn(4000, 3, generator=torch.Generator().manual_seed(0))
    x[::2] += 2
    domain = fit_domain(x[:3000], [(x[:3000], x[3000:])])
    scores = domain(torch.tensor([[0.0], [1], [2]]).expand(-1, 3)).amin(dim=1)
    assert (scores > 1).tolist() == [False, True, False]


def test_linear_intervals_follow_the_noise_of_each_tissue(run, without_figures):
    def draw(seed):
        generator = np.random.default_rng(seed)
        noisy = generator.random(6000) < 0.3
        x = generator.standard_normal((6000, 4)) + 8 * noisy[:, None]
        errors = np.where(noisy, 1, 0.1) * generator.laplace(size=6000)
        return x, (x[:, 0] - x[:, 1] + errors)[:, None], noisy

    run(*write_matrices(*draw(0)[:2]), "model=linear", "split=none", "out=a")
    x, y, noisy = draw(1)
    values, sd, score = (part.numpy() for part in load_model("a").assess(x))
    covered = np.abs(values - y) <= 1.645 * sd
    assert [covered[noisy].mean(), covered[~noisy].mean()] == pytest.approx([0.9, 0.9], abs=0.03)
    assert (score > 1).mean() == pytest.approx(0.01, abs=0.006)
    far = load_model("a").assess(np.full(4, -30.0))
    assert far.outlier_score > 5 and far.sd > 5 * np.median(sd[~noisy])


def test_coverage_and_flags_in_the_metrics_are_those_of_the_maps(trained):
    maps = trained / "maps/tumour_1"
    fit, predicted, sd, outlier = (
        load(maps / f"{name}.nii.gz")
        for name in (
            "fit/noe_amplitude",
            "rowlasso/noe_amplitude",
            "rowlasso/noe_amplitude_sd",
            "rowlasso/outlier",
        )
    )
    inside = np.isfinite(fit)
    wanted = {"subject": "tumour_1", "model": "rowlasso", "target": "noe_amplitude"}
    rows = {
        r["region"]: r for r in read_rows(trained / "metrics.csv") if wanted.items() <= r.items()
    }
    coverage = np.mean((np.abs(predicted - fit) <= 1.6449 * sd)[inside])
    assert float(rows["all"]["coverage"]) == pytest.approx(coverage, abs=1e-3)
    assert float(rows["all"]["flagged"]) == pytest.approx(outlier[inside].mean(), abs=1e-5)
    assert float(rows["label_5"]["flagged"]) > 10 * float(rows["label_1"]["flagged"])
    assert np.isnan(outlier[load(maps / "rowlasso/status.nii.gz") != 0]).all()
    assert "Outside the training data" in figures(trained / "report.html")


def test_predict_cautions_about_two_frames_listed_in_the_wrong_order(run, cohort, trained):
    rows = [row for row in read_rows(cohort / "subjects.csv") if row["subject"] == "tumour_1"]
    rows = [
        {key: cohort / value if "/" in value else value for key, value in row.items()}
        for row in rows
    ]
    predict = ("predict", trained / "baseline.safetensors", "--table")
    assert "outside the training" not in run(*predict, write_rows(Path("a.csv"), rows), "--out=a")
    assert "Trust" in figures("a/tumour_1/report.html")
    offsets = np.loadtxt(rows[0]["offsets"])
    offsets[[10, 12]] = offsets[[12, 10]]
    rows[0]["offsets"] = save_offsets("swapped.txt", offsets)
    printed = run(*predict, write_rows(Path("b.csv"), rows), "--out=b")
    assert "of the mask lies outside the training data" in printed


def test_a_mask_too_small_to_calibrate_still_gives_a_linear_model(run, without_figures):
    row = {"subject": "a", "images": save("z.nii", raw_images((3, 3, 2))), "offsets": "w.txt"}
    save_offsets("w.txt")
    options = (f"data.table={write_rows(Path('s.csv'), [row])}", "model=linear", "split=none")
    assert "no uncertainty" in run("train", "data=study", *options, "out=a")
    assert load_model("a").trust is None


def test_the_order_of_the_voxels_does_not_change_the_clusters():
    x = torch.rand(3000, 6, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 7)
    one, other = (fit_domain(rows, [(rows, x[:500])]) for rows in (x, x.flip(0)))
    torch.testing.assert_close(one(x).sort().values, other(x).sort().values, rtol=0.01, atol=0)
