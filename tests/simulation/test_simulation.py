import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from cestlearn import fit_spectra
from cestlearn.physics.bloch_mcconnell import saturate
from cestlearn.preprocessing.normalisation import normalise
from cestlearn.simulation.protocols import PROTOCOLS
from cestlearn.simulation.subjects import simulate_subject
from cestlearn.simulation.tissues import CSF, TISSUES, with_super_lorentzian_mt
from references.bloch import bmctool_spectrum
from references.scans import OFFSETS, load, read_rows, write_rows


def simulate(seed=0, noise=0.005, shape=(32, 40, 3), **options):
    return simulate_subject("a", np.random.default_rng(seed), shape=shape, noise=noise, **options)


@pytest.mark.parametrize("name", [name for name in TISSUES if name != "csf"])
@pytest.mark.parametrize(
    ("b1_ut", "duration_s", "mhz"), [(0.6, 3, 298), (1.2, 3, 298), (2, 1, 123)]
)
def test_continuous_wave_matches_bmctool(name, b1_ut, duration_s, mhz):
    z = saturate(TISSUES[name], torch.tensor(OFFSETS).float(), b1_ut, duration_s, mhz)
    expected = bmctool_spectrum(TISSUES[name], OFFSETS, b1_ut, duration_s, mhz)
    np.testing.assert_allclose(z, expected, atol=0.005)


@pytest.mark.parametrize("name", ["white_matter", "grey_matter"])
@pytest.mark.parametrize(("b1_ut", "duration_s", "mhz"), [(0.6, 3, 298), (2, 1, 123)])
def test_super_lorentzian_mt_matches_bmctool_away_from_its_centre(name, b1_ut, duration_s, mhz):
    tissue = with_super_lorentzian_mt(TISSUES[name])
    offsets = OFFSETS[abs(OFFSETS - tissue.pools["mt"].offset_ppm) > 3]
    z = saturate(tissue, torch.tensor(offsets).float(), b1_ut, duration_s, mhz)
    expected = bmctool_spectrum(tissue, offsets, b1_ut, duration_s, mhz)
    np.testing.assert_allclose(z, expected, atol=0.005)


def test_the_shape_of_mt_changes_the_tissues_and_nothing_else():
    (plain, _), (other, _) = (
        simulate(noise=0, shape=(24, 30, 1), mt_shape=shape)
        for shape in ("lorentzian", "super_lorentzian")
    )
    assert plain.labels.equal(other.labels) and plain.b1_map.equal(other.b1_map)
    before, after = (normalise(scan.series[0], "auto", ()) for scan in (plain, other))
    change = (after.z - before.z).median(dim=0).values
    # The super-Lorentzian is more pointed, so the two lines differ most around MT's centre.
    assert change[(before.offsets_ppm + 2).abs().argmin()] < -0.02 and change[-1].abs() < 0.005


def test_csf_matches_bmctool_once_its_ringing_is_dephased():
    # A spread of 1% in B0 and B1 within the voxel is enough to dephase it.
    offsets, spread = np.array([0, 0.1, 0.4, -0.9, 3.5]), 1 + np.linspace(-0.01, 0.01, 101)
    ringing = [bmctool_spectrum(CSF, offsets * s, 0.8 * s, 3, 298) for s in spread]
    z = saturate(CSF, torch.tensor(offsets).float(), 0.8, 3, 298)
    np.testing.assert_allclose(z, np.average(ringing, 0, np.hanning(101)), atol=0.005)


def test_default_conditions():
    (noisy, truth), (clean, _) = simulate(), simulate(noise=0)
    signal = clean.series[0].signal
    noise = (noisy.series[0].signal - signal)[:, :10].std() / signal[:, 0].mean()
    assert noise == pytest.approx(0.005, rel=0.03)
    assert noisy.series[0].signal.min() >= 0
    assert truth.b0_shift_ppm.std() == pytest.approx(0.15, rel=0.01)
    assert noisy.b1_map.std() == pytest.approx(0.10, rel=0.01)
    assert [(s.b1_ut, s.signal.shape[1]) for s in noisy.series] == [(0.72, 56), (1.0, 56)]


def test_a_seed_fixes_the_subject():
    first, again, other = (simulate(seed)[0] for seed in (1, 1, 2))
    assert torch.equal(first.series[1].signal, again.series[1].signal)
    assert not torch.equal(first.grid.mask, other.grid.mask)


def test_the_tumour_is_a_ring_of_amide_with_less_noe_and_mt():
    scan, truth = simulate(tumour=True, shape=(48, 60, 3))
    ideal = normalise(truth.ideal)
    fit = fit_spectra(ideal.z, ideal.offsets_ppm)
    labels = {name: label for label, name in scan.label_names.items()}

    def ring_over(region, pool):
        values = fit[f"{pool}_amplitude"]
        ring, other = (values[scan.labels == labels[n]].median() for n in ("tumour_ring", region))
        return ring / other

    assert ring_over("white_matter", "amide") > 1.4 and ring_over("tumour_core", "amide") > 1.4
    assert ring_over("white_matter", "noe") < 0.6 and ring_over("white_matter", "mt") < 0.8


def test_corrections_bring_the_written_cohort_close_to_its_truth(cohort, run, without_figures):
    rows = [
        {key: cohort / value if "/" in value else value for key, value in row.items()}
        for row in read_rows(cohort / "subjects.csv")[:2]
    ]
    table = write_rows(Path("healthy_1.csv"), rows)

    def error(name, *options):
        folder = Path("maps" + "".join(options))
        if not folder.exists():
            run("fit", "--table", table, "--out", folder, *options)
        truth = load(cohort / f"healthy_1/truth/{name}.nii.gz")
        return np.nanmedian(np.abs(load(next(folder.rglob(f"{name}.nii.gz"))) - truth))

    assert error("b0_shift") < 0.02
    assert error("mt_amplitude") < 0.5 * error("mt_amplitude", "--no-b1-correction")
    assert error("water_center") < 0.3 * error("water_center", "--no-b0-correction")
    assert error("amide_amplitude", "--pca=median") < error("amide_amplitude")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stroke_covers_its_share_and_lowers_amide_alone(protocol):
    scan, truth = simulate(shape=(48, 48, 3), protocol=protocol, stroke_share=0.05)
    lesion, mirror = (scan.regions[name] for name in ("stroke", "contralateral"))
    assert lesion.float().mean() == pytest.approx(0.05, abs=0.002)
    volume = scan.grid.to_volume(lesion, fill=False)
    assert torch.equal(volume.flip(0)[scan.grid.mask], mirror)

    # A smaller stroke draws the same random numbers, so it gives the same subject.
    smaller = simulate(shape=(48, 48, 3), protocol=protocol, stroke_share=1e-9)[1]
    rise = (normalise(truth.ideal).z - normalise(smaller.ideal).z)[lesion].mean(dim=0)
    offsets = normalise(truth.ideal).offsets_ppm
    assert 3.3 < offsets[rise.argmax()] < 3.7 and 0.007 < rise.max() < 0.025
    assert rise[offsets < -3].abs().max() < 0.1 * rise.max()


def test_the_rats_scan_matches_bmctool():
    scan, truth = simulate(noise=0, shape=(64, 64, 1), protocol="rat_7t")
    ideal = normalise(truth.ideal)
    expected = bmctool_spectrum(TISSUES["grey_matter"], ideal.offsets_ppm.numpy(), 0.7, 2.5, 300.3)
    # The median, because B1 and the pools vary around their nominal values.
    grey = scan.regions["grey_matter"]
    np.testing.assert_allclose(ideal.z[grey].median(dim=0).values, expected, atol=0.02)
    assert scan.t1_map_s[grey].median() == pytest.approx(1.67)


@pytest.mark.parametrize("shape", [(7, 1), (2, 3, 1)])
def test_many_tissues_in_batches_give_what_they_give_at_once(monkeypatch, shape):
    white, offsets = TISSUES["white_matter"], torch.tensor(OFFSETS)
    factor = torch.linspace(0.5, 1.5, math.prod(shape)).double().view(shape).requires_grad_()
    pools = {n: replace(p, fraction=p.fraction * factor) for n, p in white.pools.items()}
    arguments = (replace(white, pools=pools), offsets, factor, 2.0, 300.0)
    at_once = saturate(*arguments)
    monkeypatch.setattr("cestlearn.physics.bloch_mcconnell._VALUES_IN_CPU_CACHE", 100)
    batched = saturate(*arguments)
    assert batched.requires_grad
    np.testing.assert_allclose(batched.detach(), at_once.detach(), rtol=1e-12)
