"""What MkDocs adds to the pages in docs/: the README, the commands' help and the API reference."""

import io
import posixpath
import re
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from pygments.formatters import HtmlFormatter

import cestlearn
from cestlearn.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
_ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
_LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+")
_REMOTE = re.compile(r"""<(?:script|link|img|iframe)\b[^>]*=["']((?:https?:)?//[^"']+)""")
_API_PAGES = {
    "scans": ("Scans and maps", "pipeline"),
    "figures": ("Figures", "plot"),
    "spectra": ("Spectra", "fitting preprocessing"),
    "physics": ("Pools and physics", "physics io.pool_files"),
    "experiments": ("Training runs", "experiments selection"),
    "models": ("Models and Lightning", "models training io.model_files"),
    "extending": ("Extensions and errors", ""),
}
"""Each page's title, and the packages whose public names it shows. The last takes the rest."""
_PAGES_OF_RESULTS = ("scans", "experiments")
"""Functions return the classes of these pages, so their constructors are not shown."""


def on_files(files: Files, config: Any) -> Files:
    """Add the generated pages, and a copy of each file outside docs/ that a page links to."""
    pages = {uri: _from_root(name) for name, uri in _ROOT_PAGES.items()}
    pages |= {"commands.md": commands_page(), **dict(api_pages())}
    pages["pygments.css"] = HtmlFormatter().get_style_defs(".highlight")
    for uri, text in pages.items():
        files.append(File.generated(config, uri, content=text))
    for page in list(files.documentation_pages()):
        for target in _LINK.findall(page.content_string):
            source = (ROOT / "docs" / page.src_uri).parent / target
            uri = _site_path(target)
            if uri != target and uri not in files.src_uris and source.is_file():
                files.append(File.generated(config, uri, abs_src_path=str(source.resolve())))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Point the links that leave docs/ at the site's copies."""
    return _LINK.sub(lambda link: _site_path(link[0]), markdown)


def on_post_page(output: str, page: Any, **_: Any) -> None:
    """Stop the build if a page would load anything from the network."""
    if remote := _REMOTE.search(output):
        raise PluginError(f"{page.file.src_uri} loads {remote[1]}. Put a copy into docs/.")


def _site_path(target: str) -> str:
    if not target.startswith("../"):
        return target
    name = target.removeprefix("../")
    # A browser shows a .txt file, where it would download source code.
    return _ROOT_PAGES.get(
        name, f"files/{name}" if name.endswith(".ipynb") else f"files/{name}.txt"
    )


def _from_root(name: str) -> str:
    """Return a page of the repository's root, with its links as seen from docs/."""
    text = (ROOT / name).read_text("utf-8")
    return _LINK.sub(lambda link: posixpath.relpath(link[0], "docs"), text)


def commands_page() -> str:
    """Return a page with the help of every command."""
    overview = _help()
    text = f"# Commands\n\nThis page shows what `--help` prints.\n\n```text\n{overview}```\n"
    for name in re.findall(r"^ {4}(\w+)", overview, re.M):
        text += f"\n## {name}\n\n```text\n{_help(name)}```\n"
    return text


def _help(*command: str) -> str:
    printed = io.StringIO()
    plain = patch.dict("os.environ", COLUMNS="100", NO_COLOR="1", CESTLEARN_PLUGINS="")
    with plain, redirect_stdout(printed), suppress(SystemExit):
        main([*command, "--help"])
    return printed.getvalue()


def api_pages() -> Iterator[tuple[str, str]]:
    """Yield the reference's pages, on which each public name appears once."""
    left = [f"cestlearn.{module}.{name}" for name, module in cestlearn._MODULES.items()]
    left += [f"{getattr(cestlearn.plot, n).__module__}.{n}" for n in cestlearn.plot.__all__]
    for page, (title, packages) in _API_PAGES.items():
        homes = tuple(f"cestlearn.{package}." for package in packages.split()) or "cestlearn."
        module = "cestlearn.plot" if packages == "plot" else "cestlearn"
        text = f"# {title}\n\nImport these names from `{module}`.\n"
        for path in [path for path in left if path.startswith(homes)]:
            text += f"\n::: {path}\n"
            if page in _PAGES_OF_RESULTS:
                text += "    options: { merge_init_into_class: false }\n"
            left.remove(path)
        yield f"api/{page}.md", text
