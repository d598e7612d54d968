"""The examples of the manual, which the tests and the script for its pictures both run."""

import os
import re
import shlex
from pathlib import Path

from references.measured import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = [page for page in PAGES if page.name.startswith("tutorial")]
PICTURES = ROOT / "docs" / "pictures"


def examples(page):
    """Return the language and the text of each example that can be run or saved."""
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run_examples(page, run, set_variable=os.environ.__setitem__):
    """Run a page's examples in order, in the current folder. A first line can name a file.

    `run` takes the words of a command, from the one after `cestlearn`.
    """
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
                words = shlex.split(line, comments=True)
                if words[:1] == ["export"]:
                    set_variable(*words[1].split("="))
                elif words:
                    assert words[0] == "cestlearn" or (ROOT / words[1]).is_file()
                    run(words[1].removesuffix(".py"), *words[2:])
