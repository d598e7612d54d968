"""The public figures, against NumPy's Lorentzians and nibabel's orientations."""

import io
import pkgutil
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import nibabel
import numpy as np
import pytest
import torch
from IPython.core.formatters import DisplayFormatter
from matplotlib import colormaps
from matplotlib.image import imread
from matplotlib.text import Text
from scipy.spatial.transform import Rotation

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
    titles = [text for text in texts(figure) if text.endswith(" amplitude")]
    assert titles == [f"{pool} amplitude" for pool in ("amide", "NOE", "MT", "amine")]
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
    figure = plot.maps(fit, "amide_amplitude", underlay, limits=(0.03, 0.05), regions=False)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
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
        "data" if "voxel" in choice else "mean": (OFFSETS, z),
        "residual": (OFFSETS, z - lorentzians(parameters, OFFSETS).mean(axis=0)),
        "fit": (ppm, lorentzians(parameters, ppm).mean(axis=0)),
    }
    for first, pool in zip(
        (1, 4, 7, 10, 13), ("water", "amide", "noe", "mt", "amine"), strict=True
    ):
        alone = np.insert(parameters[:, first : first + 3], 0, 0, axis=1)
        expected[pool] = (ppm, -lorentzians(alone, ppm).mean(axis=0))
    for name, curve in expected.items():
        np.testing.assert_allclose(drawn[name], curve, atol=1e-5, err_msg=name)
    assert all(axes.get_xlim()[0] > 100 > -100 > axes.get_xlim()[1] for axes in figure.axes)
    assert "not linear" in figure.axes[-1].get_xlabel()


def test_without_spectra_the_fit_is_drawn_alone_on_a_linear_axis(fit):
    figure = plot.spectrum(replace(fit, corrected=None), (5, 2, 1))
    ppm, z = curves(figure)["fit"]
    assert (ppm.min(), ppm.max()) == (-6, 6) and "data" not in curves(figure)
    np.testing.assert_allclose(z, lorentzians(PARAMETERS[5, 2, 1], ppm), atol=1e-5)
    assert "no measured spectra" in " ".join(texts(figure))
    assert (figure.axes[-1].get_xscale(), figure.axes[-1].get_xlabel()) == (
        "linear",
        "offset (ppm)",
    )


def test_a_single_slice_needs_no_third_index(fit):
    flat = replace(fit, grid=Grid(torch.ones(12, 6, 1, dtype=torch.bool)))
    drawn = curves(plot.spectrum(flat, (3, 2)))["data"][1]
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
        ("maps", {"slice": "every"}, "`slice` is 'every'"),
        ("maps", {"opacity": 0.5}, "no anatomy"),
        ("maps", {"underlay": "m0"}, "has no M0 image"),
        ("maps", {"regions": ["tumor"]}, "Did you mean 'tumour'"),
        ("maps", {"titles": ["a"]}, "Give 4, one for each map"),
        ("maps", {"width_mm": 8.5}, "`width_mm`"),
        ("spectrum", {"ppm": (3, 3)}, "two different numbers"),
        ("spectrum", {"ppm": (200, 300)}, "fewer than two offsets"),
        ("region_spectra", {}, "no spectra"),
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


def test_a_time_point_is_chosen_and_never_guessed(fit):
    series = SimpleNamespace(time_points=(fit, replace(fit, subject="later")))
    with pytest.raises(InputError, match=r"2 time points.*`time_point`"):
        plot.spectrum(series)
    for figure in (plot.maps(series, time_point=1), plot.spectrum(series, time_point=1)):
        assert any(text.startswith("later") for text in texts(figure))


@pytest.mark.parametrize("function", ["maps", "spectrum"])
def test_a_figure_displays_in_a_notebook_and_saves_for_print(fit, function):
    figure = getattr(plot, function)(fit, width_mm=85)
    assert "image/png" in DisplayFormatter().format(figure)[0]
    for suffix in ("svg", "pdf", "png"):
        figure.savefig(f"figure.{suffix}")
    words = [node.text for node in ElementTree.parse("figure.svg").iterfind(".//{*}text")]
    assert any("$anna^$" in text for text in words)
    pdf = Path("figure.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert imread("figure.png").shape[1] == pytest.approx(85 / 25.4 * 300, abs=3)


def test_a_zoomed_spectrum_is_linear_and_scaled_to_what_it_shows(fit):
    top, pools, _ = plot.spectrum(fit, (5, 2, 1), ppm=(5, 2)).axes
    shown = Z[5, 2, 1][np.abs(np.subtract(OFFSETS, 3.5)) <= 1.5]
    assert top.get_xscale() == "linear" and top.get_xlim() == pytest.approx((5, 2), abs=0.1)
    assert top.get_ylim() == pytest.approx((shown.min(), shown.max()), abs=0.04)
    assert [line.get_label() for line in pools.lines] == ["amide", "noe", "amine"]


def test_a_finer_underlay_keeps_its_detail_in_its_place(fit):
    anatomy = np.random.default_rng(1).uniform(100, 900, (18, 14, 3))
    to_coarse = np.diag([-0.5, 0.5, 1, 1])
    to_coarse[:2, 3] = 8.25, -0.25
    image = nibabel.Nifti1Image(anatomy[::-1], RAS @ to_coarse)
    drawn = pictures(plot.maps(fit, "amide", image, crop=True))[0]
    assert np.corrcoef(drawn.ravel(), np.rot90(anatomy[4:16, 2:10, 1]).ravel())[0, 1] > 0.9999


def test_regions_are_outlined_in_the_colours_of_their_legend(fit):
    figure = plot.maps(fit, "amide", regions=5, within=["tumour", 5])
    (image, _), (outline, _, key) = figure.axes[0].images, figure.axes[0].lines
    left, right, bottom, top = image.get_extent()
    corners = (outline.get_xydata() - (left, bottom)) / (right - left, top - bottom) * (6, 4)
    assert np.nanmin(corners, axis=0) == pytest.approx([6 - 2, 3 - 1])
    assert np.nanmax(corners, axis=0) == pytest.approx([7 - 2, 4 - 1])
    assert outline.get_color() == key.get_color() and "label_5" in texts(figure)
    inside = np.rot90(np.isin(LABELS, (4, 5))[2:8, 1:5, 1])
    np.testing.assert_array_equal(np.isfinite(pictures(figure)[0]), inside)


@pytest.mark.parametrize("radiological", [False, True])
@pytest.mark.parametrize("degrees", [0, 20, 60, 100, 200])
@pytest.mark.parametrize("flip", [1, -1])
def test_the_letter_r_stands_on_the_side_of_the_subjects_right(fit, flip, degrees, radiological):
    affine = np.eye(4)
    turn = Rotation.from_euler("zx", (degrees, 15), degrees=True).as_matrix()
    affine[:3, :3] = turn @ np.diag([2.0 * flip, 2, 4])
    rightness = nibabel.affines.apply_affine(affine, np.argwhere(MASK))[:, :1]
    scan = replace(
        fit,
        grid=Grid(fit.grid.mask, Placement(affine)),
        parameters=ParameterMaps(("x",), torch.tensor(rightness), fit.parameters.status),
    )
    figure = plot.maps(scan, "x", radiological=radiological)
    letters = [t for t in figure.texts if re.fullmatch("[LRAPIS]+", t.get_text())]
    left, right = (t.get_text() for t in sorted(letters, key=lambda t: t.get_position()[0]))
    assert (left[0], right[0]) == (("R", "L") if radiological else ("L", "R"))
    assert (np.diff(pictures(figure)[0], axis=1).mean() > 0) == (right[0] == "R")
    assert len(right) == (2 if degrees == 60 else 1)


@pytest.mark.parametrize(
    "placement", [None, Placement(RAS, space_code=0), Placement(np.eye(4), 2, "unknown")]
)
def test_without_a_position_no_side_is_named(fit, placement):
    unplaced = replace(fit, grid=Grid(fit.grid.mask, placement))
    assert not re.search(r"\b[LR]\b|right", " ".join(texts(plot.maps(unplaced, "amide"))))
    assert texts(plot.maps([fit, unplaced], "amide")).count("R") == 1
    with pytest.raises(InputError, match=r"position of .* is unknown"):
        plot.maps(unplaced, radiological=True)


def test_the_package_waits_with_matplotlib_and_no_module_hides_its_functions():
    code = "import sys, cestlearn.plot; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not set(plot.__all__) & {module.name for module in pkgutil.iter_modules(plot.__path__)}
