"""The units of field maps: from the option, from the sidecar, or from neither."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from cestlearn import InputError
from cestlearn.core.scan import Grid
from cestlearn.io import maps
from cestlearn.io.space import Space
from cestlearn.settings.scans import Reading

FIELD = np.linspace(0.85, 1.15, 24).reshape(4, 3, 2)
WHERE = Space("scan.npy", FIELD.shape, None), Grid(torch.ones(FIELD.shape, dtype=torch.bool))


def field(values, unit=None):
    np.save("field.npy", values)
    Path("field.json").write_text(json.dumps({"Units": unit} if unit else {}))
    return "field.npy"


def b1(source, levels=(0.6, 0.9, 1.2), **options):
    return maps.read_b1_map(source, *WHERE, Reading(**options), list(levels))


def test_an_option_that_contradicts_a_sidecar_needs_an_override():
    with pytest.raises(InputError, match=r"`b1_map_unit` is 'relative'.*override_header"):
        b1(field(FIELD, "uT"), b1_map_unit="relative")
    found = b1("field.npy", b1_map_unit="relative", override_header=True)
    np.testing.assert_allclose(found, FIELD.ravel(), rtol=1e-6)
    with pytest.raises(InputError, match=r"`b0_map_unit` is 'hz'.*override_header"):
        maps.read_b0_map(field(FIELD, "ppm"), *WHERE, Reading(b0_map_unit="hz"), 300)
    found = maps.read_b0_map(field(FIELD, "Hz"), *WHERE, Reading(b0_map_unit="hz"), 300)
    np.testing.assert_allclose(found, FIELD.ravel() / 300, rtol=1e-6)


def test_a_b1_map_in_an_unknown_unit_is_refused_but_an_arbitrary_one_is_judged_by_its_values():
    with pytest.raises(InputError, match="unit 's'"):
        b1(field(FIELD, "s"))
    np.testing.assert_allclose(b1(field(FIELD, "arbitrary")), FIELD.ravel(), rtol=1e-6)


def test_a_median_that_matches_a_level_near_1_is_refused_only_where_it_matters():
    with pytest.raises(InputError, match="as if it were in µT"):
        b1(field(0.92 * FIELD))
    b1("field.npy", levels=[0.9])
    b1("field.npy", levels=[0.72, 1])
    for median in (0.95, 0.97, 1, 1.05, 1.1):
        b1(field(median * FIELD))


@pytest.mark.parametrize("scale", [1, 100])
def test_per_cent_applies_to_the_readout_map_too(scale):
    found = maps.read_readout_map(field(scale * FIELD), *WHERE, Reading(b1_map_unit="percent"))
    np.testing.assert_allclose(found, FIELD.ravel(), rtol=1e-6)


def test_a_map_in_hz_may_bring_its_own_frequency():
    source = field(90 * FIELD)
    Path("field.json").write_text('{"Units": "Hz", "ImagingFrequency": 300}')
    found = maps.read_b0_map(source, *WHERE, Reading(), None)
    np.testing.assert_allclose(found, 0.3 * FIELD.ravel(), rtol=1e-6)
