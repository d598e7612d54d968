import io

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.ndimage import gaussian_filter

from cestlearn.plot.figures import pixel_figure
from cestlearn.plot.png import png_of


def ours_and_matplotlibs(figure):
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return [imread(io.BytesIO(data)) for data in (png_of(figure), png.getvalue())]


def test_all_but_plain_text_is_drawn_and_stored_exactly():
    figure = pixel_figure(129, 57)
    figure.figimage(np.random.default_rng(0).random((30, 100, 3)))
    figure.text(0.1, 0.7, "$10^{-3}$")
    figure.text(0.6, 0.7, "Läsion")
    ours, theirs = ours_and_matplotlibs(figure)
    assert ours.shape == (57, 129, 4)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("style", [{}, {"rotation": 90, "ha": "right"}, {"weight": "bold"}])
def test_plain_text_looks_like_matplotlibs(style):
    figure = pixel_figure(400, 400)
    figure.text(0.5, 0.5, "mt −0.15 µT\ngap (°)", size=20, color="red", va="center", **style)
    ours, theirs = (gaussian_filter(1 - png[..., 1], 2) for png in ours_and_matplotlibs(figure))
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.9
    assert ours.sum() == pytest.approx(theirs.sum(), rel=0.1)
