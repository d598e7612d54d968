"""PLOF on Bloch-McConnell spectra, and on the mouse whose maps its authors published."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cestlearn import CestWarning, InputError, fit_spectra, saturate
from cestlearn.simulation.tissues import GREY_MATTER
from references import signal_models as oracle

X = torch.arange(-5, 81, dtype=torch.float64) / 10
SCAN = {"b1_ut": 0.8, "t1_s": GREY_MATTER.t1_s, "saturation_s": 2, "frequency_mhz": 300}


def grey_matter(mhz=300, x=X, **factors):
    pools = {
        name: replace(pool, fraction=pool.fraction * factors.get(name, 1))
        for name, pool in GREY_MATTER.pools.items()
    }
    return saturate(replace(GREY_MATTER, pools=pools), x, 0.8, 2, mhz)


@pytest.mark.parametrize("mhz", [300, 400])
@pytest.mark.parametrize(("pool", "at"), [("amide", 3.5), ("guanidine", 2.0)])
def test_the_brain_preset_finds_each_peak_and_its_loss_at_high_field(mhz, pool, at):
    z = torch.stack([grey_matter(mhz), grey_matter(mhz, **{pool: 0.5}), grey_matter(mhz, mt=0.5)])
    true = float((grey_matter(mhz, **{pool: 0}) - z[0])[at == X])
    fit = fit_spectra(z, X, "plof_brain", **SCAN | {"frequency_mhz": mhz})
    rate = fit[f"{pool}_rate"].tolist()
    assert float(fit[f"{pool}_amplitude"][0]) == pytest.approx(true, rel=0.2)
    assert rate[1] / rate[0] == pytest.approx(0.5, abs=0.1)
    assert rate[2] == pytest.approx(rate[0], rel=0.1)


def test_a_floor_under_the_water_line_leaves_the_rates_alone():
    z = grey_matter()
    fit = fit_spectra(torch.stack([z, 0.2 + 0.8 * z]), X, "plof_brain", **SCAN)
    for name in ("amide_rate", "guanidine_rate"):
        assert float(fit[name][1] / fit[name][0]) == pytest.approx(1, abs=0.02)


def test_a_background_without_samples_beside_the_peaks_is_refused_or_doubted():
    short, gapped = X[X < 4.5], X[(X < 4.5) | (X > 7.5)]
    with pytest.raises(InputError, match="no fitted offset lies above the peaks' window"):
        fit_spectra(grey_matter(x=short), short, "plof_brain", **SCAN)
    narrower = {"preset": "plof_brain", "peak_windows_ppm": [[1, 4.2]]}
    assert fit_spectra(grey_matter(x=short), short, narrower, **SCAN)["amide_amplitude"] > 0.01
    with pytest.warns(CestWarning, match="lies 2.7 ppm away"):
        fit_spectra(grey_matter(x=gapped), gapped, "plof_brain", **SCAN)


def test_the_authors_steps_give_their_maps(measured_scans):
    images, offsets, maps, mask = oracle.stroke_mouse()
    z, offsets = oracle.authors_spectra(images, offsets, mask)
    fit = fit_spectra(z, offsets, oracle.AUTHORS_PLOF, **oracle.MOUSE_SCAN)
    for pool, theirs in maps.items():
        ours = fit[f"{pool}_amplitude"].numpy()
        assert np.corrcoef(ours, theirs[mask])[0, 1] >= 0.95
        assert np.median(ours) == pytest.approx(np.median(theirs[mask]), rel=0.05)
