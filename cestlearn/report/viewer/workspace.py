"""What outlasts a reload of the page: the subjects, their regions and their underlays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cestlearn.core.cautions import caution
from cestlearn.core.errors import CestlearnError
from cestlearn.core.scan import Grid, Placement
from cestlearn.io.arrays import read_array
from cestlearn.io.sources import Source
from cestlearn.report.viewer import label_files
from cestlearn.report.viewer.contents import Subject
from cestlearn.report.viewer.drawing import Drawing
from cestlearn.report.viewer.planes import Planes

REGIONS_FOLDER = "drawn_regions"
GIVEN_UNDERLAY = "your underlay"
_MAX_UNDERLAY_VOXELS = 1_000_000
_MAX_REFINEMENT = 4


class Anatomy(NamedTuple):
    """An underlay: a stack that covers the subject's slices, perhaps with finer pixels."""

    stack: NDArray[Any]
    white: float
    """The value that is drawn as white. Zero is black."""


class Workspace:
    """The state that all pages of one viewer share.

    `list_subjects` finds what there is to show. Regions are saved in `out`, or else in a folder
    beside each run's results within `folder`. In the path of `underlay`, "{subject}" stands for
    each subject's name.
    """

    def __init__(
        self,
        list_subjects: Callable[[], Sequence[Subject]],
        folder: Path,
        out: Path | None = None,
        underlay: Source | None = None,
    ):
        self._list_subjects, self.folder, self.out = list_subjects, folder, out
        self.subjects, self._is_fresh = list_subjects(), True
        self.underlay, self._drawings = underlay, dict[str, Drawing]()
        self.anatomy = lru_cache(maxsize=8)(self._anatomy)

    def subjects_for_page(self) -> Sequence[Subject]:
        """Return the subjects for a new page. After the first, the folder is read again."""
        if not self._is_fresh:
            self.subjects = self._list_subjects()
        self._is_fresh = False
        return self.subjects

    @property
    def unsaved(self) -> list[str]:
        """The subjects that have regions, and changes that are not saved."""
        drawings = list(self._drawings.items())
        return [title for title, one in drawings if not one.is_saved and one.labels.any()]

    def regions_folder(self, subject: Subject) -> Path:
        """Return the folder that a subject's label maps are saved in."""
        return self.out / subject.run if self.out else self.folder / subject.run / REGIONS_FOLDER

    def drawing(self, subject: Subject) -> Drawing:
        """Return a subject's regions. At first they are its saved ones, or those of its fit."""
        drawing = self._drawings.get(subject.title)
        if drawing and drawing.fits(subject):
            drawing.subject = subject
            return drawing
        drawing = self._drawings[subject.title] = Drawing(subject)
        saved = label_files.saved_maps(self.regions_folder(subject))
        try:
            if path := saved.get(label_files.default_name(subject.name)):
                label_files.load(drawing, path)
            elif any(point.labels for point in subject.time_points):
                label_files.load_stored(drawing)
        except (CestlearnError, OSError) as error:
            caution(f"The regions of {subject.name} cannot be shown. {error}")
        drawing.start_here()
        return drawing

    def _anatomy(self, subject: Subject, time: int, name: str) -> Anatomy:
        """Return one of a time point's images, or the user's own, as an underlay."""
        if name == GIVEN_UNDERLAY:
            if time:
                return self.anatomy(subject, 0, name)
            stack = self._resampled_underlay(subject)
        else:
            stack = subject.planes.stack(subject.time_points[time].brightest(name))
        known = stack[np.isfinite(stack) & (stack > 0)]
        return Anatomy(stack, float(np.percentile(known, 99.5)) if known.size else 1.0)

    def _resampled_underlay(self, subject: Subject) -> NDArray[Any]:
        """Bring the user's image into the subject's slices, with as much detail as is quick."""
        source, space = self.underlay, subject.space
        assert source is not None
        if isinstance(source, str):
            source = source.replace("{subject}", subject.name)
        ours, theirs, planes = subject.placement, read_array(source).placement, subject.planes
        if ours and ours.space_code and theirs and theirs.space_code and theirs.is_known:
            in_plane = np.arange(3) != planes.axis
            ratio = _sizes_mm(ours)[in_plane].min() / _sizes_mm(theirs).min()
            affordable = math.sqrt(_MAX_UNDERLAY_VOXELS / math.prod(space.shape))
            factors = np.where(in_plane, int(min(round(ratio), affordable, _MAX_REFINEMENT)), 1)
            if factors.max() > 1:
                finer = np.diag([*(1 / factors), 1.0])
                finer[:3, 3] = (1 / factors - 1) / 2
                placement = replace(ours, affine=ours.affine @ finer)
                shape = tuple((factors * space.shape).tolist())
                space = replace(space, shape=shape, placement=placement)
                planes = Planes(Grid(torch.ones(shape, dtype=torch.bool), placement))
        return planes.stack(space.volume(source).numpy())


def _sizes_mm(placement: Placement) -> NDArray[np.float64]:
    return np.linalg.norm(placement.affine_mm[:3, :3], axis=0)
