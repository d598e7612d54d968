import gzip
import io
from pathlib import Path

import numpy as np
import pytest

from cestlearn import InputError
from cestlearn.io import read_ahead
from cestlearn.io.arrays import read_array
from cestlearn.io.read_ahead import open_gzip, reading_ahead
from references.scans import raw_images, save

PATH = Path("scan.nii.gz")


def test_an_image_is_handed_over_once_and_whole():
    save(PATH, raw_images())
    with reading_ahead([PATH, Path("missing.nii.gz")]), open_gzip(PATH) as first:
        assert isinstance(first, io.BytesIO) and first.read() == gzip.decompress(PATH.read_bytes())
        with open_gzip(PATH) as second:
            assert not isinstance(second, io.BytesIO)


def test_an_image_that_has_changed_meanwhile_is_read_again():
    save(PATH, raw_images())
    with reading_ahead([PATH]):
        next(iter(read_ahead._ahead.values())).result()
        save(PATH, later := raw_images((7, 5, 2)))
        np.testing.assert_allclose(read_array(str(PATH)).values, later, rtol=1e-6)


def test_an_image_past_the_limit_is_still_read_whole(monkeypatch):
    monkeypatch.setattr(read_ahead, "_MOST_BYTES", 1000)
    save(PATH, images := raw_images())
    with reading_ahead([PATH]):
        np.testing.assert_allclose(read_array(str(PATH)).values, images, rtol=1e-6)


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b[:-8] + bytes(4) + b[-4:]])
def test_a_damaged_image_is_refused(damage):
    save(PATH, raw_images((20, 20, 2)))
    PATH.write_bytes(damage(PATH.read_bytes()))
    with reading_ahead([PATH]), pytest.raises(InputError, match="cannot be read as NIfTI"):
        read_array(str(PATH))
