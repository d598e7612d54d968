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

LIE_ON = "The maps lie on"
"""How a step of the log starts that names their frame."""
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


def frame_in_log(steps: Sequence[str]) -> str | None:
    """Return the frame that maps lie on from their `steps`, or None if the subject lay still."""
    pattern = f"^(?:Motion of .* corrected, to|{LIE_ON}) ({_FRAME})$"
    match = re.search(pattern, "\n".join(steps), re.MULTILINE)
    return match[1] if match else None


def frame_beside(image: Path) -> str | None:
    """Return the frame that the sidecar of a single image names, if it has one."""
    (name,) = read_drawn_on(str(image), 1)
    return name.text(name.repeat > 0) if name else None


def write_drawn_on(image: Path, frames: Sequence[str | None]) -> Path:
    """Write the sidecar that names the frame of each image in a file, and return its path."""
    path = image.parent / f"{stem_of(str(image))}.json"
    content = {"cestlearn_sidecar": 1, _KEY: list(frames)}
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
