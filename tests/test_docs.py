"""Run each page's `sh` and `python` examples in order. A first line can name a file."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from markdown.extensions.toc import slugify

from cestlearn.preprocessing.wasabi import Pulse
from references.manual import PAGES, examples, run_examples
from references.measured import ROOT
from references.scanners import FREQUENCY_MHZ, DicomWriter, write_bruker
from references.scans import FRAME_OFFSETS, OFFSETS, raw_images
from references.wasabi import WASABI_PPM, rotated


def write_scanner_files():
    wasabi = 900 * rotated(
        np.zeros((6, 5, 2)), np.ones((6, 5, 2)), Pulse(3.7, 0.005, FREQUENCY_MHZ)
    )
    for name, images, offsets in (
        ("APTw", raw_images(), FRAME_OFFSETS),
        ("WASABI", wasabi, WASABI_PPM),
    ):
        DicomWriter(name.lower() + "_files", images).classic()
        shutil.make_archive(name.lower(), "zip", name.lower() + "_files")
        listed = " ".join(map(str, offsets))
        Path(f"{name}.seq").write_text(f"[DEFINITIONS]\nB1 3.7\ntp 0.005\noffsets_ppm {listed}\n")
    write_bruker(
        "mouse/4", np.tile(raw_images(), 4), {"SatFreqList": FRAME_OFFSETS * FREQUENCY_MHZ}
    )


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
@pytest.mark.filterwarnings("ignore:.*LeafSpec")
@pytest.mark.usefixtures("without_figures", "short_epochs", "small_samples", "remembered")
def test_examples_run(page, run, monkeypatch, own_tables):
    images = raw_images()
    scipy.io.savemat(
        "scan.mat", {"Mz": images[..., 1:], "M0": images[..., 0], "P": {"offsets": OFFSETS}}
    )
    if page.name == "scanner-files.md":
        write_scanner_files()
    run_examples(page, run, monkeypatch.setenv)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [slugify(heading, "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text("utf-8"), re.M)
    assert sorted(listed) == [page.name for page in PAGES[1:]]
