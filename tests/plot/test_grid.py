import io

import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.image import imread

from cestlearn.plot.grid import gallery, map_grid
from cestlearn.plot.panels import Panel, Scale
from cestlearn.plot.png import png_of


def drawn(figure):
    """The pixels of each image of a grid, colour bars included."""
    page = imread(io.BytesIO(png_of(figure)))[..., :3]
    extents = [image.get_extent() for image in figure.axes[0].images]
    return [page[top:bottom, left:right] for left, right, bottom, top in extents]


def test_every_voxel_of_a_large_slice_is_drawn_in_its_place():
    values = np.random.default_rng(0).integers(0, 2, (430, 258)).astype(float)
    picture, _ = drawn(gallery([Panel(values, Scale((0, 1), "gray"))]))
    np.testing.assert_array_equal(picture[..., 0], values)


def test_a_colour_bar_has_the_colour_of_each_value_beside_its_label():
    figure = gallery([Panel(np.full((4, 4), 0.02), Scale((-0.01, 0.043)))])
    picture, bar = drawn(figure)
    top = figure.axes[0].images[1].get_extent()[3]
    colours = {}
    for text in figure.texts:
        value = float(text.get_text().replace("−", "-"))
        colours[value] = bar[min(int(text.get_position()[1] - top), len(bar) - 2), 4]
        expected = colormaps["viridis"]((value + 0.01) / 0.053)[:3]
        np.testing.assert_allclose(colours[value], expected, atol=0.015)
    np.testing.assert_allclose(colours[0.02], picture[0, 0], atol=0.015)


def test_neighbours_with_one_scale_share_a_bar_and_nothing_overlaps():
    first, second, values = Scale((0, 1)), Scale((0, 1), label="ppm"), np.ones((5, 4))
    row = [Panel(values, first), Panel(values * np.nan, first), Panel(values, second)]
    figure = map_grid([row, row], ["a", "two\nlines", "c"], ["top", "bottom"])
    images = figure.axes[0].images
    assert [image.get_array().shape[1] == 1 for image in images] == [0, 0, 1, 0, 1] * 2
    labels = [text.get_text() for text in figure.texts]
    assert [labels.count(text) for text in ("a", "bottom", "ppm", "no map")] == [1, 1, 2, 2]
    outside = [text for text in figure.texts if text.get_text() != "no map"]
    boxes = [part.get_window_extent().padded(-0.5) for part in (*images, *outside)]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_an_outline_runs_along_the_edges_of_its_pixels():
    inside = np.zeros((4, 5), dtype=bool)
    inside[0, 1:3] = True
    figure = gallery([Panel(np.ones((4, 5)), Scale((0, 1), ticks={}), outlined=inside)])
    (image,), (line,) = figure.axes[0].images, figure.axes[0].lines
    left, right, bottom, top = image.get_extent()
    corners = (line.get_xydata() - (left, top)) / (right - left, bottom - top) * (5, 4)
    assert np.nanmin(corners, axis=0) == pytest.approx([1, 0])
    assert np.nanmax(corners, axis=0) == pytest.approx([3, 1])
    assert np.nansum(np.abs(np.diff(corners, axis=0))) == pytest.approx(6)
