"""The public figures, against NumPy's Lorentzians and nibabel's orientations."""

import io
import pkgutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
import torch
from IPython.core.formatters import DisplayFormatter
from matplotlib import colormaps
from matplotlib.image import imread
from matplotlib.text import Text

from cestlearn import plot
from cestlearn.core.errors import InputError
from cestlearn.core.scan import Grid, ParameterMaps, Placement, Spectra
from cestlearn.core.status import Status
from cestlearn.evaluation.scan_maps import ScanMaps
from cestlearn.physics.presets import PRESETS
from references.scans import OFFSETS, random_parameters, random_spectra, save
from references.scipy_fit import lorentzians

SHAPE, RAS = (9, 7, 3), np.diag([2.0, 2, 4, 1])
RAS[:3, 3] = -8, -5, 3
TABLE = PRESETS["five_pool_7t"]
PARAMETERS, Z = random_parameters(SHAPE), random_spectra(SHAPE, noise=0.01)
MASK, LABELS = np.zeros(SHAPE, dtype=bool), np.zeros(SHAPE, dtype=int)
MASK[2:8, 1:5] = True
LABELS[2:4, 1:3, 1], LABELS[6, 3], LABELS[2, 1, 1] = 4, 5, 6
FAILED = (2, 1, 1)
USABLE = MASK.copy()
USABLE[FAILED] = False
AMIDE = np.where(USABLE, PARAMETERS[..., 4], np.nan)


def rows(volume):
    return torch.tensor(volume[MASK])


@pytest.fixture(scope="module")
def fit():
    status = rows(np.where(USABLE, Status.OK, Status.POOR_FIT))
    values = rows(np.where(USABLE[..., None], PARAMETERS, np.nan)).float()
    return ScanMaps(
        "$anna^$",
        Grid(torch.tensor(MASK), Placement(RAS)),
        ParameterMaps(tuple(TABLE.parameters), values, status),
        TABLE,
        corrected=Spectra(rows(Z).float(), torch.tensor(OFFSETS), status),
        labels=rows(LABELS),
        label_names={4: "tumour"},
    )


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def pictures(figure):
    return [image.get_array().filled(np.nan) for image in figure.axes[0].images]


def curves(figure):
    return {line.get_label(): line.get_xydata().T for axes in figure.axes for line in axes.lines}


def test_the_default_is_the_middle_slice_of_the_solutes_with_their_unit(fit):
    figure = plot.maps(fit)
    titles = [text for text in texts(figure) if text.endswith("_amplitude")]
    assert titles == [f"{pool}_amplitude" for pool in ("amide", "noe", "mt", "amine")]
    assert texts(figure).count("fraction of M0") == 4
    np.testing.assert_allclose(pictures(figure)[0], np.rot90(AMIDE[2:8, 1:5, 1]), rtol=1e-6)


def test_one_name_a_slice_and_a_scale_can_be_chosen(fit):
    figure = plot.maps(fit, "amide_width", slice=2, limits=(1, 2), cmap="magma")
    image = figure.axes[0].images[0]
    np.testing.assert_allclose(image.get_array(), np.rot90(PARAMETERS[2:8, 1:5, 2, 5]), rtol=1e-6)
    assert (image.get_clim(), image.cmap.name) == ((1, 2), "magma")
    assert "ppm" in texts(figure) and "slice index 2" in " ".join(texts(figure))


@pytest.mark.parametrize("form", ["array", "image", "file on a finer, flipped grid"])
def test_an_underlay_is_whole_and_leaves_the_colours_true(fit, form):
    anatomy = np.random.default_rng(0).uniform(100, 900, SHAPE)
    underlay = anatomy if form == "array" else nibabel.Nifti1Image(anatomy, RAS)
    if form.startswith("file"):
        to_coarse = np.diag([-1 / 3, 1, 1, 1])
        to_coarse[0, 3] = 8 + 1 / 3
        underlay = save("t1.nii", anatomy.repeat(3, axis=0)[::-1], RAS @ to_coarse)
    figure = plot.maps(fit, "amide_amplitude", underlay, limits=(0.03, 0.05))
    png = io.BytesIO()
    figure.savefig(png, format="png")
    drawn = imread(io.BytesIO(png.getvalue()))[..., :3]
    left, right, bottom, top = figure.axes[0].images[0].get_extent()
    across = (left + (np.arange(9) + 0.5) / 9 * (right - left)).astype(int)
    down = (top + (np.arange(7) + 0.5) / 7 * (bottom - top)).astype(int)
    voxels, has_value = np.rot90(drawn[np.ix_(down, across)], -1), USABLE[..., 1]
    expected = colormaps["viridis"]((AMIDE[..., 1] - 0.03) / 0.02)[..., :3]
    np.testing.assert_allclose(voxels[has_value], expected[has_value], atol=1 / 255)
    grey = voxels[~has_value]
    assert np.ptp(grey, axis=1).max() == 0
    assert np.corrcoef(grey[:, 0], anatomy[..., 1][~has_value])[0, 1] > 0.999


@pytest.mark.parametrize(
    ("choice", "voxels"),
    [
        ({"voxel": (5, 2, 1)}, np.s_[5:6, 2, 1]),
        ({"region": "tumour"}, USABLE & (LABELS == 4)),
        ({"region": 4}, USABLE & (LABELS == 4)),
        ({"region": np.int64(5)}, LABELS == 5),
        ({}, USABLE),
    ],
)
def test_a_spectrum_is_the_mean_of_its_voxels_data_fits_and_pools(fit, choice, voxels):
    figure = plot.spectrum(fit, **choice)
    drawn, parameters, z = curves(figure), PARAMETERS[voxels], Z[voxels].mean(axis=0)
    ppm = drawn["fit"][0]
    expected = {
        "corrected data": (OFFSETS, z),
        "residual": (OFFSETS, z - lorentzians(parameters, OFFSETS).mean(axis=0)),
        "fit": (ppm, lorentzians(parameters, ppm).mean(axis=0)),
        "water": (ppm, lorentzians(parameters[:, :4], ppm).mean(axis=0)),
    }
    for first, pool in zip((4, 7, 10, 13), ("amide", "noe", "mt", "amine"), strict=True):
        alone = np.insert(parameters[:, first : first + 3], 0, 0, axis=1)
        expected[pool] = (ppm, -lorentzians(alone, ppm).mean(axis=0))
    for name, curve in expected.items():
        np.testing.assert_allclose(drawn[name], curve, atol=1e-5, err_msg=name)
    assert all(axes.get_xlim()[0] > 100 > -100 > axes.get_xlim()[1] for axes in figure.axes)
    assert "not linear" in figure.axes[-1].get_xlabel()


def test_without_spectra_the_fit_is_drawn_alone_on_a_linear_axis(fit):
    figure = plot.spectrum(replace(fit, corrected=None), (5, 2, 1))
    ppm, z = curves(figure)["fit"]
    assert (ppm.min(), ppm.max()) == (-6, 6) and "corrected data" not in curves(figure)
    np.testing.assert_allclose(z, lorentzians(PARAMETERS[5, 2, 1], ppm), atol=1e-5)
    assert "no measured spectra" in " ".join(texts(figure))
    assert (figure.axes[-1].get_xscale(), figure.axes[-1].get_xlabel()) == (
        "linear",
        "offset (ppm)",
    )


def test_a_single_slice_needs_no_third_index(fit):
    flat = replace(fit, grid=Grid(torch.ones(12, 6, 1, dtype=torch.bool)))
    drawn = curves(plot.spectrum(flat, (3, 2)))["corrected data"][1]
    np.testing.assert_allclose(drawn, Z[MASK][3 * 6 + 2], atol=1e-6)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("maps", {"names": "amid_amplitude"}, "Did you mean 'amide_amplitude'"),
        ("maps", {"names": []}, "`names` is empty"),
        ("maps", {"slice": 3}, "`slice` is 3.*from 0 to 2"),
        ("maps", {"limits": (1, 0)}, "`limits`"),
        ("maps", {"cmap": "virdis"}, "Did you mean 'viridis'"),
        ("maps", {"underlay": np.ones((4, 4, 3))}, "underlay.*shape"),
        ("maps", {"time_point": 1}, "`time_point` is 1"),
        ("spectrum", {"voxel": (9, 2, 1)}, "outside the image"),
        ("spectrum", {"voxel": (-3, 2, 1)}, "outside the image"),
        ("spectrum", {"voxel": (0, 0, 0)}, "outside the mask"),
        ("spectrum", {"voxel": FAILED}, "has no values: the fit explains"),
        ("spectrum", {"voxel": (5, 2)}, "three whole numbers"),
        ("spectrum", {"voxel": (5.5, 2, 1)}, "three whole numbers"),
        ("spectrum", {"voxel": (5, 2, 1), "region": 4}, "not both"),
        ("spectrum", {"region": "tumor"}, "Did you mean 'tumour'"),
        ("spectrum", {"region": 7}, "no region 7.*Choose from: all, tumour, label_5"),
        ("spectrum", {"region": 6}, "no voxel of the region 'label_6' has values"),
    ],
)
def test_what_cannot_be_drawn_is_refused(fit, function, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(plot, function)(fit, **arguments)


def test_predictions_have_no_spectrum_and_a_folder_is_not_maps(fit):
    with pytest.raises(InputError, match="predicted maps have no fitted spectrum"):
        plot.spectrum(replace(fit, pools=None))
    with pytest.raises(InputError, match="`load_maps`"):
        plot.maps("out")


@pytest.mark.parametrize("function", ["maps", "spectrum"])
def test_a_time_point_is_chosen_and_never_guessed(fit, function):
    series = SimpleNamespace(time_points=(fit, replace(fit, subject="later")))
    with pytest.raises(InputError, match=r"2 time points.*`time_point`"):
        getattr(plot, function)(series)
    assert any(
        text.startswith("later") for text in texts(getattr(plot, function)(series, time_point=1))
    )


@pytest.mark.parametrize("function", ["maps", "spectrum"])
def test_a_figure_displays_in_a_notebook_and_saves_as_vectors(fit, function):
    figure = getattr(plot, function)(fit)
    assert "image/png" in DisplayFormatter().format(figure)[0]
    figure.savefig("figure.svg")


def test_the_package_waits_with_matplotlib_and_no_module_hides_its_functions():
    code = "import sys, cestlearn.plot; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not set(plot.__all__) & {module.name for module in pkgutil.iter_modules(plot.__path__)}
