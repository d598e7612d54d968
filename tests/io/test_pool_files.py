"""Pool tables as mappings. `test_text_files.py` has the files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from cestlearn import InputError, Parameter, Pool, PoolTable
from cestlearn.io.pool_files import load_pools, pool_mapping
from cestlearn.physics.presets import PRESETS

WATER = Pool("water", Parameter(0.75, 0, 1), Parameter.fixed(1.5), Parameter(0, -1, 1), False, 0.25)
PCR = Pool("PCr", Parameter(1e-5, 0, 1 / 3), Parameter.fixed(0.5), Parameter.fixed(2.5), True)
TABLE = PoolTable(Parameter.fixed(1), (WATER, PCR), ((-0.5, 0.5),))


@pytest.mark.parametrize("table", [TABLE, *PRESETS.values()])
def test_a_table_comes_back_from_its_mapping_and_from_that_as_yaml(table):
    mapping = pool_mapping(table)
    Path("pools.yaml").write_text(yaml.safe_dump(mapping, sort_keys=False))
    assert load_pools(mapping) == load_pools("pools.yaml") == table


def test_editing_a_copy_leaves_the_preset_alone():
    pools = pool_mapping("five_pool_7t")
    del pools["pools"]["amine"]
    pools["pools"]["amide"]["width"]["max"] = 2
    assert [pool.name for pool in load_pools(pools).pools] == ["water", "amide", "noe", "mt"]
    assert load_pools(pools).pools[1].width.upper == 2
    assert pool_mapping("five_pool_7t")["pools"]["amide"]["width"]["max"] == 3


def test_a_mapping_takes_triples_parameters_and_numpy_numbers():
    water = {"amplitude": (0.75, 0, 1), "width": np.float32(1.5), "centre": np.array([0, -1, 1])}
    pcr = {"amplitude": PCR.amplitude, "width": 0.5, "center": 2.5, "relative_to_water": np.True_}
    pools = {"Water": water | {"plateau_ppm": np.float64(0.25)}, "PCr": pcr}
    ranges = np.array([[-0.5, 0.5]])
    assert load_pools({"baseline": np.int64(1), "pools": pools, "exclude_ppm": ranges}) == TABLE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"width": True}, "PCr_width is 'True'. Give a number"),
        ({"width": None}, "PCr_width is None"),
        ({"width": (1, 2)}, "PCr_width must have the keys start, min, max"),
        ({"width": (1, 2, 3)}, "PCr_width starts at 1, outside"),
        ({"width": {"start": 1, "min": "x", "max": 2}}, "the min of PCr_width is 'x'"),
        ({"width": {"start": 1, "max": 2}}, "PCr_width lacks 'min'"),
        ({"widht": 1}, "the pool PCr has no key 'widht'. Did you mean 'width'"),
        ({"centre": 1}, "the pool PCr has one key in two spellings"),
        ({"relative_to_water": "maybe"}, "relative_to_water of PCr must be true or false"),
    ],
)
def test_doubtful_mappings_are_refused(change, message):
    mapping = pool_mapping(TABLE)
    mapping["pools"]["PCr"] |= change
    with pytest.raises(InputError, match=f"`pools`: {message}"):
        load_pools(mapping)


@pytest.mark.parametrize(
    ("pools", "message"),
    [([WATER], "the keys baseline, pools"), ({"baseline": 1, "pools": []}, "one indented entry")],
)
def test_other_layouts_are_refused(pools, message):
    with pytest.raises(InputError, match=message):
        load_pools(pools)


def test_presets_and_sources_need_no_large_library():
    code = (
        "import sys, cestlearn.io.scans; from cestlearn.io.pool_files import pool_mapping;"
        "pool_mapping('five_pool_7t'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "torch", "numpy", "nibabel"} & set(loaded)


def test_a_file_starts_from_a_preset_and_drops_changes_and_adds_pools():
    Path("pools.yaml").write_text(
        """
        preset: five_pool_7t
        baseline: 1
        pools:
          Amine: null
          mt: {width: {min: 30}}
          amide: {centre: 3.5, shape: Gaussian}
          PCr: {amplitude: {start: 0.01, min: 0, max: 0.2}, width: 0.5, center: 2.6}
        """
    )
    table, preset = load_pools("pools.yaml"), PRESETS["five_pool_7t"]
    changed = {n: p for n, p in table.parameters.items() if preset.parameters.get(n, p) != p}
    assert table.pool_names == ("water", "amide", "noe", "mt", "PCr")
    assert changed == {
        "baseline": Parameter.fixed(1),
        "amide_center": Parameter.fixed(3.5),
        "mt_width": Parameter(30, 30, 100),
    }
    assert table.pools[1].shape == "gaussian" and load_pools(pool_mapping(table)) == table


@pytest.mark.parametrize("name", ["plof_brain", "plof_muscle"])
def test_plof_comes_back_from_its_file(name):
    Path("pools.yaml").write_text(yaml.safe_dump(pool_mapping(name), sort_keys=False))
    assert load_pools("pools.yaml") == load_pools({"preset": name}) == load_pools(name)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"preset": "five_pool_7"}, "Did you mean 'five_pool_7t'"),
        ({"pools": {"amin": None}}, "no pool amin to drop. Did you mean 'amine'"),
        ({"pools": {"amid": {"width": 1}}}, "no pool amid, and a new pool needs all"),
        ({"pools": {"mt": {"shape": "gauss"}}}, "Did you mean 'gaussian'"),
        ({"pools": {"mt": {"gaussian_share": 0.5}}}, "needs 'shape: pseudo_voigt'"),
        ({"pools": {"mt": {"width": {"mni": 1}}}}, "mt_width has no key 'mni'"),
        ({"model": "plof"}, "has 'model: lines'"),
        ({"preset": "plof_brain", "fit_range_ppm": 8}, "fit_range_ppm must be a pair"),
        ({"preset": "plof_brain", "peak_windows_ppm": [[3, 5]]}, "guanidine at 2 ppm lies outside"),
        ({"preset": "plof_brain", "background": {"slop": 0}}, "Did you mean 'slope'"),
        ({"preset": "plof_brain", "pools": {"amide": {"amplitude": 1}}}, "amide has no key"),
    ],
)
def test_doubtful_changes_to_a_preset_are_refused(document, message):
    with pytest.raises(InputError, match=message):
        load_pools({"preset": "five_pool_7t"} | document)


def test_a_pool_file_runs_no_code():
    Path("own.py").write_text("open('ran', 'w')")
    Path("pools.yaml").write_text("model: own.py:Model")
    with pytest.raises(InputError, match="a pool file runs no code"):
        load_pools("pools.yaml")
    assert not Path("ran").exists()
