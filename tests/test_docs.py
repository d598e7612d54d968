"""Run each page's `sh` and `python` examples in order. A first line can name a file."""

import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scipy.io
from markdown.extensions.toc import slugify
from mkdocs.exceptions import PluginError

import cestlearn
from cestlearn.preprocessing.wasabi import Pulse
from docs import hooks
from references.manual import PAGES, TUTORIALS, examples, run_examples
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


def check_shown_results(text):
    """A tutorial's examples must draw its pictures, and write the rows that it quotes.

    A comment before a table names the file that the rows are from.
    """
    pictures = re.findall(r"\]\(pictures/(.*?)\)", text)
    assert pictures and all(Path(name).is_file() for name in pictures)
    for path, table in re.findall(r"<!-- (\S+) -->\n\n((?:\|.*\n)+)", text):
        header, _, *rows = [line.strip("| ").split(" | ") for line in table.splitlines()]
        written = pd.read_csv(path)[header]
        words, numbers = written.select_dtypes(exclude="number"), written.select_dtypes("number")
        for row in (pd.Series(cells, index=header) for cells in rows):
            (found,) = numbers[(words == row[words.columns]).all(axis=1)].to_numpy()
            assert found == pytest.approx(list(map(float, row[numbers.columns])), abs=3e-4)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
@pytest.mark.filterwarnings("ignore:.*LeafSpec")
@pytest.mark.usefixtures("without_figures", "short_epochs", "small_samples", "remembered")
def test_examples_run(page, run, monkeypatch, own_tables):
    monkeypatch.setattr("cestlearn.pipeline.map_folders.study_sections", lambda *_: [])
    images = raw_images()
    scipy.io.savemat(
        "scan.mat", {"Mz": images[..., 1:], "M0": images[..., 0], "P": {"offsets": OFFSETS}}
    )
    if page.name == "scanner-files.md":
        write_scanner_files()
    run_examples(page, run, monkeypatch.setenv)
    if page in TUTORIALS:
        check_shown_results(page.read_text("utf-8"))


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


def test_the_manual_names_only_options_that_exist():
    known = set(re.findall(r"--[\w-]+", hooks.commands_page()))
    scripts = "".join(path.read_text("utf-8") for path in (ROOT / "benchmarks").glob("*.py"))
    known |= set(re.findall(r"--[\w-]+", scripts))
    for page in PAGES:
        assert set(re.findall(r"`(--[a-z][\w-]*)", page.read_text("utf-8"))) <= known, page.name


def test_the_reference_has_each_public_name_once():
    shown = re.findall(r"^::: .*\.(\w+)$", "".join(dict(hooks.api_pages()).values()), re.M)
    public = [name for name in cestlearn.__all__ if name != "plot"] + cestlearn.plot.__all__
    assert sorted(shown) == sorted(public)


def test_the_site_may_link_to_the_network_but_load_nothing_from_it():
    hooks.on_post_page('<a href="https://example.org"><img src="pictures/a.png"></a>', Mock())
    with pytest.raises(PluginError, match=r"loads https://example\.org/a\.js"):
        hooks.on_post_page('<script defer src="https://example.org/a.js"></script>', Mock())
