"""Virtual lesions against Bloch-McConnell ones, and their targets against SciPy's fit."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cestlearn import Parameter, fit_spectra, saturate
from cestlearn.core.protocol import FRAME, Input, Protocol
from cestlearn.physics.presets import PRESETS
from cestlearn.simulation.tissues import WHITE_MATTER
from cestlearn.training.sampling import draw_rows
from cestlearn.training.virtual_lesions import Change, LesionMaker
from references.scans import OFFSETS, random_spectra
from references.scipy_fit import lorentzians, scipy_costs

TABLE = PRESETS["five_pool_7t"]


def protocol_of(offsets=OFFSETS, levels=(None,)):
    frames = (Input(FRAME, offset, b1) for b1 in levels for offset in offsets)
    return Protocol((Input("b1_map"), *frames))


def inputs(*levels):
    z = torch.cat([torch.as_tensor(level).float() for level in levels], dim=1)
    return torch.column_stack([torch.ones(len(z)), z])


def targets(z, table=TABLE, offsets=OFFSETS, shift_ppm=0.0):
    fit = fit_spectra(torch.as_tensor(z).float(), offsets, table)
    return torch.column_stack([*map(fit.get, table.free_names), torch.full((len(z),), shift_ppm)])


def white_matter(b1_ut, shift_ppm=0.0, **factors):
    pools = {
        name: replace(pool, fraction=pool.fraction * factors.get(name, 1))
        for name, pool in WHITE_MATTER.pools.items()
    }
    offsets = torch.tensor(OFFSETS - shift_ppm)[None]
    return saturate(replace(WHITE_MATTER, pools=pools), offsets, b1_ut, 3.0, 298.0).float()


def scaled(maker, x, y, **factors):
    pools = torch.tensor([[factors.get(pool, 1.0) for pool in maker.pools]] * len(x))
    return maker.copies(x, y, torch.arange(len(x)), Change(pools, torch.ones(len(x), 1)))


@pytest.mark.parametrize("shift_ppm", [0.0, 0.3])
@pytest.mark.parametrize(("pool", "factor"), [("amide", 0.5), ("amide", 2.0), ("mt", 0.5)])
def test_each_level_changes_as_a_bloch_mcconnell_tissue_would(pool, factor, shift_ppm):
    levels = (0.6, 0.8, 1.0)
    healthy, real = (
        inputs(*(white_matter(b1, shift_ppm, **change) for b1 in levels))
        for change in ({}, {pool: factor})
    )
    y = targets(white_matter(0.8), shift_ppm=shift_ppm)
    virtual, new_y = scaled(
        LesionMaker(protocol_of(levels=levels), TABLE), healthy, y, **{pool: factor}
    )
    assert virtual[0, 0] == 1 and new_y[0, -1] == y[0, -1]
    for found, true in zip(
        *((x - healthy)[0, 1:].view(3, -1) for x in (virtual, real)), strict=True
    ):
        assert (found - true).norm() < 0.25 * true.norm()
    column = TABLE.free_names.index(f"{pool}_amplitude")
    true_change = (targets(white_matter(0.8, **{pool: factor})) - y)[0, column]
    assert float((new_y - y)[0, column]) == pytest.approx(float(true_change), rel=0.2)


def test_the_targets_are_a_fit_of_the_copies_and_the_pools_vary_independently():
    z = random_spectra((40,), noise=0.002)
    maker, y = LesionMaker(protocol_of(), TABLE), targets(z)
    change = maker.random_change(y, 800, torch.Generator().manual_seed(0))
    x, new_y = maker.copies(inputs(z), y, torch.arange(800) % 40, change)
    spectra, fitted = x[:30, 1:].double().numpy(), new_y[:30, :16].double().numpy()
    costs = np.square(lorentzians(fitted, OFFSETS) - spectra).sum(axis=1)
    assert np.mean(costs < 1.01 * scipy_costs(spectra, OFFSETS, TABLE)) > 0.9
    amide, noe = new_y[:, 4].nan_to_num(), new_y[:, 7].nan_to_num()
    assert abs(np.corrcoef(amide, noe)[0, 1]) < 0.2
    assert amide.quantile(0.05) < 0.4 * y[:, 4].mean() < amide.quantile(0.95) / 5


def test_denoised_targets_change_by_what_the_fit_does():
    z = random_spectra((20,), noise=0.002)
    plain = targets(z)
    denoised = plain + torch.linspace(0, 0.01, 17) * (torch.arange(17) < 16)
    maker = LesionMaker(protocol_of(), TABLE)
    expected = scaled(maker, inputs(z), plain, amide=0.5)[1] - plain
    found = scaled(replace(maker, voxelwise=False), inputs(z), denoised, amide=0.5)[1] - denoised
    torch.testing.assert_close(found[:, 4], expected[:, 4], atol=2e-4, rtol=0)
    assert (found[:, 4] < -0.01).all()


def test_copies_of_baseline_normalised_spectra_are_normalised_too():
    z = random_spectra((20,), noise=0.002)
    z[:, [0, -1]] = 1
    x = scaled(LesionMaker(protocol_of(), TABLE), inputs(z), targets(z), mt=2.0)[0]
    assert (x[:, [1, -1]] == 1).all() and (x[:, 4] < inputs(z)[:, 4] - 0.02).all()


def test_a_one_sided_scan_with_a_table_of_ones_own():
    water, amide, _, mt, amine = TABLE.pools
    fixed_mt = replace(mt, amplitude=Parameter.fixed(0.15))
    table = replace(
        TABLE, pools=(amide, fixed_mt, amine, replace(water, name="ds")), exclude_ppm=((-0.1, 0.1),)
    )
    offsets = OFFSETS[OFFSETS > -1.2]
    z = random_spectra((20,), noise=0.001)[:, OFFSETS > -1.2]
    maker, y = LesionMaker(protocol_of(offsets), table), targets(z, table, offsets)
    assert maker.pools == ["amide", "amine"]
    torch.testing.assert_close(scaled(maker, inputs(z), y)[0], inputs(z))
    ratios = (scaled(maker, inputs(z), y, amide=0.5)[1] / y)[:, maker.amplitude_columns]
    assert ratios.median(dim=0).values.tolist() == pytest.approx([0.52, 1.0], abs=0.07)


def test_rows_are_drawn_by_their_blocks_weights_and_evenly_within_them():
    rows = draw_rows([(1000, 1.0), (0, 0.0), (30, 3.0)], 400, torch.Generator().manual_seed(0))
    counts = rows.bincount(minlength=1030)
    assert counts[:1000].sum() == 100 and counts[:1000].max() == 1 and (counts[1000:] == 10).all()
    assert 0 < (rows[:100] < 1000).sum() < 50
