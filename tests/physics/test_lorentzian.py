import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from cestlearn import InputError, Parameter, Pool, PoolTable
from cestlearn.physics.lorentzian import pool_lines, spectrum_and_jacobian, z_spectrum
from cestlearn.physics.presets import PRESETS
from references.pool_tables import AMIDE, ELABORATE, NOE, PLAIN
from references.scans import OFFSETS, random_parameters
from references.scipy_fit import lorentzians


def test_spectrum_is_the_textbook_formula():
    parameters = random_parameters((4, 3))
    z = z_spectrum(torch.tensor(parameters), torch.tensor(OFFSETS), PLAIN)
    np.testing.assert_allclose(z, lorentzians(parameters, OFFSETS), atol=1e-14)


def test_width_is_at_half_maximum_beyond_the_plateau_and_centres_follow_water():
    parameters = torch.tensor(random_parameters(()))
    parameters[1:7] = torch.tensor([0.8, 2.0, 0.25, 0.1, 1.0, 3.5])
    offsets = torch.tensor([0.0, 0.5, 1.5, -1.0, 3.75, 4.25], dtype=torch.float64)
    lines = pool_lines(parameters, offsets, ELABORATE)
    np.testing.assert_allclose(lines[0, :4], [0.8, 0.8, 0.4, 0.4], atol=1e-7)
    np.testing.assert_allclose(lines[1, 4:], [0.1, 0.05], atol=1e-7)


@pytest.mark.parametrize("table", [PLAIN, ELABORATE], ids=["plain", "elaborate"])
@pytest.mark.parametrize("water_center", [0.0, 0.13])
def test_jacobian_matches_autograd(table, water_center):
    parameters, offsets = torch.tensor(random_parameters((3,))), torch.tensor(OFFSETS)
    parameters[:, 3] = water_center
    spectrum, jacobian = spectrum_and_jacobian(parameters, offsets, table)
    torch.testing.assert_close(spectrum, z_spectrum(parameters, offsets, table))
    for point, analytic in zip(parameters, jacobian, strict=True):
        expected = torch.autograd.functional.jacobian(
            lambda p: z_spectrum(p, offsets, table), point
        )
        torch.testing.assert_close(analytic, expected.T, atol=1e-12, rtol=0)


def test_presets_have_their_published_parameter_counts():
    counts = {name: len(table.free_names) for name, table in PRESETS.items()}
    assert counts.items() >= {"five_pool_7t": 16, "five_pool_kale": 15, "four_pool_3t": 13}.items()


def test_table_survives_json():
    assert PoolTable.from_dict(json.loads(json.dumps(ELABORATE.to_dict()))) == ELABORATE


@pytest.mark.parametrize(
    ("pools", "message"),
    [
        ((replace(AMIDE, center=Parameter(5, 3, 4)),), "amide_center starts at 5, outside"),
        ((replace(AMIDE, center=Parameter(3.5, 4, 3)),), "Swap"),
        ((replace(AMIDE, width=Parameter(1, 0, 2)),), "above 0"),
        ((replace(AMIDE, width=Parameter(1, 0.1, np.inf)),), "finite"),
        ((replace(AMIDE, relative_to_water=True),), "pool named 'water'"),
        ((replace(AMIDE, name="../amide"),), "cannot name a file"),
        ((AMIDE, replace(NOE, name="Amide")), "share a name"),
        ((Pool("water", *[Parameter.fixed(1)] * 3),), "every parameter is fixed"),
        ((), "0 pools"),
    ],
)
def test_unsound_tables_are_refused(pools, message):
    with pytest.raises(InputError, match=message):
        PoolTable(Parameter.fixed(1), pools)
