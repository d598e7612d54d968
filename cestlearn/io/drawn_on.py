"""The frame that a mask or label map was drawn on, in a JSON sidecar beside it.

`rois.json` beside `rois.nii.gz` holds `{"drawn_on": ["frame 1 of repeat 2"]}`, with an entry for
each image of the file. Regions that are drawn on maps thus lie in the same place in the next fit.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cestlearn.core.errors import InputError
from cestlearn.io.sources import Source, sidecar_of, stem_of
from cestlearn.io.text import read_text

_KEY = "drawn_on"
_FRAME = r"(frame|M0 image) (\d{1,6})(?: of repeat (\d{1,6}))?(?: at B1 level (\d{1,6}))?"


class FrameName(NamedTuple):
    """One of a subject's frames or M0 images. All numbers count from 0."""

    frame: int
    repeat: int = 0
    level: int = 0
    is_m0_file: bool = False

    def text(self, has_repeats: bool) -> str:
        """Return the words for it in the log and in a sidecar, which count from 1."""
        words = f"{'M0 image' if self.is_m0_file else 'frame'} {self.frame + 1}"
        if has_repeats:
            words += f" of repeat {self.repeat + 1}"
        return f"{words} at B1 level {self.level + 1}" if self.level else words


def write_drawn_on(regions: Path, steps: Sequence[Sequence[str]]) -> Path:
    """Write the sidecar of regions that were drawn on maps, from the `steps` of each time point."""
    pattern = f"^(?:Motion of .* corrected, to|The maps lie on) ({_FRAME})$"
    found = [re.search(pattern, "\n".join(lines), re.MULTILINE) for lines in steps]
    path = regions.parent / f"{stem_of(str(regions))}.json"
    content = {"cestlearn_sidecar": 1, _KEY: [match and match[1] for match in found]}
    path.write_text(json.dumps(content, indent=1), encoding="utf-8")
    return path


def read_drawn_on(source: Source, n_images: int) -> list[FrameName | None]:
    """Return the frame of each of a file's images, or None where no sidecar names one."""
    if (sidecar := sidecar_of(source)) is None:
        return [None] * n_images
    try:
        content = json.loads(read_text(sidecar))
    except ValueError as error:
        raise InputError(f"{sidecar}: this is not valid JSON ({error}). Correct it.") from error
    stated = content.get(_KEY) if isinstance(content, dict) else None
    entries = stated if isinstance(stated, list) else [stated] * n_images
    if all(entry == entries[0] for entry in entries):
        entries = entries[:1] * n_images
    found = [re.fullmatch(_FRAME, str(entry)) for entry in entries]
    if len(entries) != n_images or any(e and not f for e, f in zip(entries, found, strict=True)):
        raise InputError(
            f'{sidecar}: {_KEY} must name a frame for each image, as in "frame 1 of repeat 2".'
        )

    def named(match: re.Match[str]) -> FrameName:
        frame, repeat, level = (int(number or 1) - 1 for number in match.groups()[1:])
        return FrameName(frame, repeat, level, match[1] != "frame")

    return [named(match) if match else None for match in found]
