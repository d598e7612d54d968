"""Keep the paths of subjects' files out of results, since people name folders after patients.

A subjects table is the key between pseudonyms and files, and only the user has it.
"""

import html
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cestlearn.io.sources import sidecar_of, split_source, stem_of
from cestlearn.io.subjects import FILES, read_subjects

_MARKUP = re.compile(r"(<script.*?</script>|<style.*?</style>|<[^>]*>)", re.DOTALL)
_Subject = Mapping[str, Any]


def without_files(config: dict[str, Any]) -> dict[str, Any]:
    """Return a config in which a subject with a pseudonym has `True` in place of each file."""

    def blank(entry: _Subject) -> dict[str, Any]:
        own = {key: bool(value) or None if key in FILES else value for key, value in entry.items()}
        return own | ({"series": list(map(blank, entry["series"]))} if "series" in entry else {})

    if "subjects" not in config:
        return config
    subjects = [blank(one) if _has_pseudonym(one, config) else one for one in config["subjects"]]
    return config | {"subjects": subjects}


class PathFilter:
    """Takes the files of a config's subjects out of text.

    A file of a subject with a pseudonym becomes its role, as in [mask]. Others keep their names.
    """

    def __init__(self, config: dict[str, Any]):
        subjects = config.get("subjects", [])
        if table := config.get("data", {}).get("table"):
            subjects = [files.to_dict() for files in read_subjects(Path(table))]
        self._shown: dict[str, str] = {}
        if isinstance(model := config.get("model"), str):
            self._shown[model] = Path(model).name
        for subject in subjects:
            is_hidden = bool(table) or _has_pseudonym(subject, config)
            for role, path in _files_of(subject):
                shown = f"[{role}]" if is_hidden else path.name
                self._shown |= {str(path): shown, path.name: shown}
        # These would also match the subjects' own names, and plain words and numbers.
        names = {subject["subject"] for subject in subjects}
        self._common = {key for key in self._shown if re.fullmatch(r"[a-z]*|\d*", key)}
        self._names = names & self._shown.keys()

    def __call__(self, text: str) -> str:
        """Return `text` without the paths."""
        for path in sorted((key for key in self._shown if key in text), key=len, reverse=True):
            ending = r"(?![\w-]|\.\w)"
            if path in self._names | self._common:
                ending = r"(?=[/\\]| with )" if path in self._names else r"(?=[/\\:])"
            within = r"(?:[/\\][^:]*(?=: ))?"  # A file of a DICOM or Bruker folder.
            pattern = rf"(?<![\w./\\\[-]){re.escape(path)}{ending}{within}"
            text = re.sub(pattern, self._shown[path].replace("\\", r"\\"), text)
        return text

    def clean_page(self, page: Path) -> None:
        """Take the paths out of an HTML page's text, and leave its markup and figures alone."""
        if all(path == shown for path, shown in self._shown.items()):
            return
        parts = _MARKUP.split(page.read_text(encoding="utf-8"))
        whole = html.unescape("\n".join(parts[::2]))
        if self(whole) == whole:
            return
        for index in range(0, len(parts), 2):
            text = html.unescape(parts[index])
            if (cleaned := self(text)) != text:
                parts[index] = html.escape(cleaned)
        page.write_text("".join(parts), encoding="utf-8")


def _has_pseudonym(subject: _Subject, config: dict[str, Any]) -> bool:
    """Tell whether a table or the user has named the subject, and not its own file."""
    images = next((series["images"] for series in subject.get("series", ())), None)
    is_named_after_file = isinstance(images, str) and subject["subject"].startswith(stem_of(images))
    return "table" in config or not is_named_after_file


def _files_of(subject: _Subject) -> Iterator[tuple[str, Path]]:
    for entry in (subject, *subject.get("series", ())):
        for role in FILES:
            if isinstance(source := entry.get(role), str):
                yield role, split_source(source)[0]
                if sidecar := sidecar_of(source):
                    yield "sidecar", sidecar
                    # The M0 file that `convert` writes, and that the sidecar names.
                    yield "m0", sidecar.with_name(f"{sidecar.stem}_m0.nii.gz")
