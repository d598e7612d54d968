from pathlib import Path

import pytest

from cestlearn import InputError, pool_mapping
from cestlearn.io.pool_files import load_pools
from references.measured import ROOT

AMIDE = "pools: {amide: {center: 3.5}}\n"


def loaded(text):
    Path("folder").mkdir()
    Path("folder/pools.yaml").write_text(f"model: bloch_mcconnell\n{text}")
    return load_pools("folder/pools.yaml")


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/bloch_*.yaml")), ids=lambda p: p.name)
def test_examples_survive_as_mappings(path):
    assert load_pools(pool_mapping(path)) == load_pools(path)


@pytest.mark.parametrize(
    "pulses",
    [
        "{sequence: a.seq, b1_is: mean, m0_ppm: none}",
        "{n_pulses: 3, pulse_s: 0.1, gap_s: 0.1, shape: spin-lock, recovery_s: 2}",
        "{pulse_s: 0.1, envelope: [1, 4, 1]}",
    ],
)
def test_the_saturation_survives_as_a_mapping(pulses):
    model = loaded(f"{AMIDE}saturation: {pulses}")
    assert load_pools(pool_mapping(model)).stated == model.stated
    assert model.stated.sequence in (None, Path("folder/a.seq").absolute())


def test_only_mt_and_broad_shapes_are_semisolids():
    model = loaded("pools: {amide: {center: 3.5, shape: lorentzian}, MT: {}}")
    assert model.shapes == {"amide": None, "mt": "super_lorentzian"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pools: {amide: {fraction: 0.001}}", "amide lacks 'center'"),
        ("pools: {amide: {center: 3.5, exchange: 30}}", "Did you mean 'exchange_rate'"),
        ("pools: {amide: {center: 3.5, fraction: {start: 0.1, min: 0, max: 1}}}", "above 0"),
        ("pools: {water: {t1_s: 1}, mt: {}}", "`t1_s`"),
        ("pools: {water: {t2_s: 0.1}}", "no pool that exchanges"),
        ("pools: {mt: {}, other: {shape: gaussian}}", "both semisolids"),
        ("pools: {mt: {shape: super}}", "unknown shape"),
        (AMIDE + "saturation: {n_pulses: 3, pulse_s: 0.1}", "lacks gap_s"),
        (AMIDE + "saturation: {n_pulses: 3}", "lacks pulse_s"),
        (AMIDE + "saturation: {pulse_s: 100}", "pulse_s"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        loaded(text)
