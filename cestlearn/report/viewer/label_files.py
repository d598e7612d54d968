"""Save a drawing as a label map that `fit` takes, and open label maps again."""

import re
import secrets
from pathlib import Path

import numpy as np
import torch

from cestlearn.core.errors import InputError, OutputError, listed
from cestlearn.io.arrays import read_array
from cestlearn.io.drawn_on import write_drawn_on
from cestlearn.io.label_names import names_file, read_label_names, write_label_names
from cestlearn.io.maps import MAX_LABELS
from cestlearn.io.writers import write_volume
from cestlearn.report.viewer.drawing import Drawing

ENDING = ".nii.gz"
_NOT_IN_FILE_NAMES = re.compile(r'[/\\:*?"<>|\x00-\x1f]|^\.')
_MAX_NAME_BYTES = 220


class ExistingFileError(OutputError):
    """A file that saving would replace, which the user has not yet agreed to."""


def default_name(subject: str) -> str:
    """Return the file name that a subject's regions get unless the user gives another."""
    return _NOT_IN_FILE_NAMES.sub("_", subject) + ENDING


def label_path(folder: Path, name: str) -> Path:
    """Return the path of a label map in `folder`, and refuse a name that would lead elsewhere."""
    stem = name.strip().removesuffix(".gz").removesuffix(".nii")
    if not stem or _NOT_IN_FILE_NAMES.search(stem) or len(stem.encode()) > _MAX_NAME_BYTES:
        raise InputError(
            f"{name[:60]!r} cannot name a file. Give a short name, with no leading dot and none "
            'of / \\ : * ? " < > |.'
        )
    return folder / f"{stem}{ENDING}"


def saved_maps(folder: Path) -> dict[str, Path]:
    """Return the NIfTI files in `folder` by name, without links that lead out of it."""
    paths = sorted([*folder.glob(f"[!.]*{ENDING}"), *folder.glob("[!.]*.nii")])
    return {path.name: path for path in paths if path.resolve().is_relative_to(folder.resolve())}


def save(drawing: Drawing, path: Path, replace: bool = False) -> None:
    """Write the label map on the subject's grid, and the table of its names beside it.

    If the subject moved, a sidecar names the frame that the maps, and so the regions, lie on.
    """
    volumes, frames = drawing.volumes(), [point.lies_on for point in drawing.subject.time_points]
    if volumes.ndim == 3 and len(set(frames)) > 1:  # Each frame needs a volume of its own.
        volumes = np.stack([volumes] * len(frames), axis=3)
    names = {n: drawing.names[n] for n in np.unique(volumes).tolist() if n}
    if not names:
        raise InputError("there is nothing to save. Draw a region first.")
    table, sidecar = names_file(path), path.with_name(f"{path.name.removesuffix(ENDING)}.json")
    assert table is not None
    if not replace and (taken := [file.name for file in (path, table, sidecar) if file.exists()]):
        raise ExistingFileError(
            f"{path.parent} already holds {listed(taken)}. Press Replace, or give another name."
        )
    # A full disk must not cost the earlier file, so the new ones are complete before they move.
    draft = path.with_name(f".{secrets.token_hex(4)}{ENDING}")
    try:
        write_volume(draft, torch.from_numpy(volumes), drawing.subject.placement)
        write_label_names(draft, names).replace(table)
        if any(frames) or sidecar.exists():
            write_drawn_on(draft, frames).replace(sidecar)
        draft.replace(path)
    finally:
        for file in path.parent.glob(f"{draft.name.removesuffix(ENDING)}.*"):
            file.unlink()
    drawing.is_saved = True


def load(drawing: Drawing, path: Path) -> list[str]:
    """Replace the regions by those of a label map, and say how it was resampled, if it was."""
    space, n_times = drawing.subject.space, len(drawing.labels)
    volumes = space.frames(str(path), read_array(str(path)), "labels").nan_to_num(0).numpy()
    if volumes.shape[3] not in (1, n_times):
        raise InputError(
            f"{path.name} has {volumes.shape[3]} time points, but {drawing.subject.name} has "
            f"{n_times}. Choose another file."
        )
    whole = volumes.round()
    if np.abs(volumes - whole).max() > 0.01 or len(np.unique(whole)) > MAX_LABELS:
        raise InputError(f"{path.name} is no label map, which holds a few whole numbers.")
    drawing.replace(whole, read_label_names(path))
    return space.steps


def load_stored(drawing: Drawing) -> None:
    """Replace the regions by those that the subject's maps were made with."""
    points = drawing.subject.time_points
    volumes = np.zeros((*points[0].shape, len(points)), np.int32)
    for time, point in enumerate(points):
        if point.labels:
            values = point.labels().values
            if values.size != volumes[..., time].size:
                raise InputError(f"{point.name}: its labels are no longer on the grid of its maps.")
            volumes[..., time] = values.reshape(point.shape)
    drawing.replace(volumes, {n: name for p in points for n, name in p.label_names.items()})
