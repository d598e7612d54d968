"""Run each page's `sh` and `python` examples in order. A first line can name a file."""

import re
import shlex
from pathlib import Path

import pytest
import scipy.io

from tests.references.measured import ROOT
from tests.scans import OFFSETS, raw_images

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, run, without_figures, short_epochs):
    images = raw_images()
    scipy.io.savemat(
        "scan.mat", {"Mz": images[..., 1:], "M0": images[..., 0], "P": {"offsets": OFFSETS}}
    )
    namespace = {}
    for language, text in examples(page):
        if language == "python" and not re.match(r"# \S+\.py\n", text):
            exec(text, namespace)
        elif language != "sh":
            first_line, _, content = text.partition("\n")
            path = Path(first_line.removeprefix("# "))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, "utf-8")
        else:
            for line in text.replace("\\\n", "").splitlines():
                if words := shlex.split(line, comments=True):
                    assert words[0] == "cestlearn" or (ROOT / words[1]).is_file()
                    run(words[1].removesuffix(".py"), *words[2:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
