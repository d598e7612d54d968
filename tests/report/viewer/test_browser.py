"""The viewer in real Chromium, worked with the mouse and compared with the files."""

import os
from pathlib import Path

import nibabel
import numpy as np
import pytest
from matplotlib import colormaps, image
from playwright.sync_api import sync_playwright

from cestlearn.pipeline.view import view
from references.browser import User, find_chromium, launch
from references.viewed import AFFINES, OFFSETS_PPM, line, voxel_under, write_results

MARKUP = "<img src=x onerror=alert(1)>$$x$$"


@pytest.fixture
def user():
    if not find_chromium():
        stop = pytest.fail if os.environ.get("CESTLEARN_NEEDS_BROWSER") else pytest.skip
        stop("no Chromium: install it, or set CESTLEARN_CHROMIUM to its path")
    with sync_playwright() as driver, launch(driver) as browser:
        yield User(browser)


def check_a_voxel(user, name, x, y):
    """The table, the spectrum, its fit and the colour under the mouse are the files' own."""
    files = {path.name[:-7]: nibabel.load(path) for path in Path("fit", name).glob("*.nii.gz")}
    maps = {key: file.get_fdata() for key, file in files.items()}
    voxel = voxel_under(name, x, y, 2)
    user.take("Voxel", "Click a voxel")
    user.click((x, y))
    mm = nibabel.affines.apply_affine(files["status"].affine, voxel)
    user.sees("voxel", f"Voxel {voxel}, at ({mm[0]:.1f}, {mm[1]:.1f}, {mm[2]:.1f}) mm")
    user.sees("legend", f"Voxel {voxel}")
    table = user.table("voxel")
    for key in maps.keys() - {"corrected_spectra", "amide_amplitude_se"}:
        assert float(table[key][0]) == pytest.approx(maps[key][voxel], rel=1e-3)
    error = maps["amide_amplitude_se"][voxel]
    assert float(table["amide_amplitude"][1]) == pytest.approx(error, rel=0.02)
    assert np.allclose(user.drawn("spectrum", 1, "x"), OFFSETS_PPM)
    assert np.allclose(user.drawn("spectrum", 1, "y"), maps["corrected_spectra"][voxel])
    offsets, fit = (np.array(user.drawn("spectrum", 0, column)[0]) for column in ("xs", "ys"))
    lines = sum(line(maps, pool, voxel, offsets) for pool in ("water", "amide"))
    assert np.allclose(fit, maps["baseline"][voxel] - lines, atol=1e-5)

    left, top = user.on_screen(x, y)
    user.page.evaluate("() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    user.page.screenshot(path="pixel.png", clip={"x": left, "y": top, "width": 1, "height": 1})
    low, high = (float(user.page.locator(f"#{end} input").input_value()) for end in ("low", "high"))
    colour = colormaps["viridis"]((maps["amide_amplitude"][voxel] - low) / (high - low))
    assert image.imread("pixel.png")[0, 0, :3] == pytest.approx(colour[:3], abs=0.02)


def draw_and_save(user, name):
    """Draw a box, name it and save it. Returns the voxels that it should hold."""
    user.take("Polygon", "each corner")
    user.click((3, 6), (6, 6), (6, 12), (3, 12), (3, 6))
    user.sees("regions", "region_1")
    user.type("name", MARKUP)
    user.sees("regions", MARKUP)
    user.press("Save")
    user.sees("note", f"{name}.nii.gz. Give it to")
    return {voxel_under(name, x, y, 2) for x in (3, 4, 5) for y in np.arange(6.2, 12, 0.5)}


def test_click_draw_save_and_reload(user, monkeypatch):
    """It is one test, since starting the browser and loading the page take most of its time."""
    monkeypatch.setenv("BOKEH_RESOURCES", "cdn")
    names = ("flipped", "oblique")
    cautions = [{"text": MARKUP, "subject": None}]
    maps = write_results("fit", {name: AFFINES[name] for name in names}, cautions=cautions)
    origins, expected = [], {}
    with view("fit", browser=False) as viewer:
        user.open(viewer.url)
        user.step("slice")
        for name in names:
            user.choose("subject", name)
            user.sees("voxel", "Click a voxel")
            check_a_voxel(user, name, 4.5, 17.38)
            expected[name] = draw_and_save(user, name)
            saved = nibabel.load(f"fit/drawn_regions/{name}.nii.gz")
            assert {*map(tuple, np.argwhere(saved.get_fdata()).tolist())} == expected[name]
            assert np.allclose(saved.affine, AFFINES[name], atol=1e-5)
        origins.append(f"//127.0.0.1:{viewer.port}/")
    user.sees("closed", "lost the viewer")

    with view("fit", browser=False) as viewer:  # A new one has only the files to go by.
        user.open(viewer.url)
        user.step("slice")
        for name in names:
            user.choose("subject", name)
            values = maps[name]["amide_amplitude"][tuple(np.array([*expected[name]]).T)]
            user.sees("regions", f"{values.mean():.4g}")
            assert user.table("regions")[MARKUP][0] == str(len(values))
            user.page.wait_for_function(
                "Bokeh.documents[0].get_model_by_name('picture').renderers[2].data_source.length"
            )
            x, y = (np.array(user.drawn("picture", 2, column)[0], float) for column in ("xs", "ys"))
            ends = [np.nanmin(x), np.nanmax(x), np.nanmin(y), np.nanmax(y)]
            assert ends == pytest.approx([3, 6, 6, 12], abs=1e-4)

        path = Path("fit/drawn_regions/oblique.nii.gz")
        before = path.read_bytes()
        user.take("Circle", "centre")
        user.drag((15.5, 20.25), (16.7, 20.25))
        user.sees("regions", "region_2")
        user.press("Save")
        user.sees("note", "already holds")
        assert path.read_bytes() == before
        user.press("Replace")
        user.sees("note", "Saved")
        circle = np.argwhere(nibabel.load(path).get_fdata() == 2).tolist()
        assert circle == [list(voxel_under("oblique", x, 20.25, 2)) for x in (14, 15, 16)]
        assert user.page.locator("img").count() == 0
        assert MARKUP in user.page.locator("#cautions details").text_content()
        origins.append(f"//127.0.0.1:{viewer.port}/")
        assert not user.faults
    assert user.requests and all(any(one in url for one in origins) for url in user.requests)
