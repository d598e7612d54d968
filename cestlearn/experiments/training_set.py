"""What a network learns from: voxels with their targets or spectra, and augmented copies."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from cestlearn.core.cautions import collect_cautions
from cestlearn.core.disk import DiskStore
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.experiments.cohort import Subject
from cestlearn.experiments.parts import Part
from cestlearn.fitting.input_checks import included
from cestlearn.models.card import ModelCard
from cestlearn.pipeline.conventional import correct_scan
from cestlearn.settings.learners import Neural
from cestlearn.settings.scans import FitSettings
from cestlearn.training.augmentation import shifted
from cestlearn.training.data import Examples, Pairs
from cestlearn.training.sampling import draw_rows

_VOXELS_PER_BATCH = 8192
_MAX_VALIDATION_VOXELS = 200_000


class TrainingSet:
    """Makes a network's examples from one fold's voxels, and keeps them on disk near `folder`.

    The examples' `y` holds the fitted targets. With `corrections` it holds the corrected spectra
    instead, for the reconstruction loss.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        model: Neural,
        card: ModelCard,
        folder: Path,
        corrections: FitSettings | None = None,
    ):
        self._model, self._card = model, card
        self.offsets_ppm = torch.zeros(0)
        """The offsets of the spectra that the reconstruction loss wants."""
        self._folder, store = folder, DiskStore(folder)
        self._spectra = {
            part.subject: store.put(self._corrected(part.subject, corrections))
            for part in parts
            if corrections
        }

    def measured(self, parts: Sequence[Part]) -> Pairs:
        """Return `x` and `y` of the measured voxels of `parts`, mapped from disk."""
        return self._joined(map(self._measured, parts))

    def examples(
        self, parts: Sequence[Part], columns: list[int], seed: int, held_out: Sequence[Part] = ()
    ) -> Examples:
        """Gather the voxels of `parts` with their virtual lesions and shifted copies.

        An epoch is as long as it would be without the lesions, whatever their weight.
        """
        model, generator = self._model, torch.Generator().manual_seed(seed)
        x, y, blocks = self._with_lesions(parts)
        n_measured = blocks[0][0]
        batches = zip(x.split(_VOXELS_PER_BATCH), y.split(_VOXELS_PER_BATCH), strict=True)
        shifts: Iterable[Pairs] = ()
        if n_shifted := round(model.b0_shifts * n_measured):
            sources = draw_rows(blocks, n_shifted, generator).split(_VOXELS_PER_BATCH)
            shifts = (self._shifted(x[rows], y[rows], generator) for rows in sources)
            blocks.append((n_shifted, model.b0_shifts * sum(weight for _, weight in blocks)))
        return Examples(
            # The copies are made from all inputs, so that a short protocol's are as good as any.
            *self._joined((x[:, columns], y) for x, y in chain(batches, shifts)),
            noise_sd=model.noise * self._card.protocol.is_frame[columns],  # It is in units of Z.
            blocks=blocks,
            epoch_size=n_measured + n_shifted,
            validation=self._validation(held_out, columns) if held_out else None,
        )

    def _validation(self, parts: Sequence[Part], columns: list[int]) -> Pairs:
        """Draw voxels and virtual lesions, lest early stopping prefer a network blind to them."""
        x, y, blocks = self._with_lesions(parts)
        count = min(len(x), _MAX_VALIDATION_VOXELS)
        rows = draw_rows(blocks, count, torch.Generator().manual_seed(0))
        return x[rows[:, None], columns], y[rows]

    def _with_lesions(
        self, parts: Sequence[Part]
    ) -> tuple[Tensor, Tensor, list[tuple[int, float]]]:
        """Return the measured voxels followed by their lesions, and those two blocks."""
        diseased = [part for part in parts if self._model.pathology and part.subject.lesion_maker]
        x, y = self._joined(chain(map(self._measured, parts), map(self._lesions, diseased)))
        n_measured = sum(len(part.shuffled_rows) for part in parts)
        n_lesions = len(x) - n_measured
        return x, y, [(n_measured, 1.0), (n_lesions, self._model.pathology if n_lesions else 0.0)]

    def _measured(self, part: Part) -> Pairs:
        subject, rows = part.subject, part.rows
        wanted = self._spectra[subject].load() if self._spectra else subject.targets.values
        return subject.x[rows], wanted[rows]

    def _lesions(self, part: Part) -> Pairs:
        _, x, y = part.subject.network_lesions.of(part.voxels)
        if self._spectra and (maker := part.subject.lesion_maker):
            spectra = maker.corrected(x, y)
            z = spectra.z[:, included(spectra.offsets_ppm, maker.table)]
            return x, torch.cat([z, y[:, maker.n_fitted :]], dim=1)
        return x, y

    def _shifted(self, x: Tensor, y: Tensor, generator: torch.Generator) -> Pairs:
        names = self._card.target_names
        shift_ppm = self._model.b0_sd_ppm * torch.randn(len(x), generator=generator)
        # Counted from the end, where the spectra of the reconstruction loss have it too.
        y[:, names.index(B0_SHIFT) - len(names)] += shift_ppm
        return shifted(x, self._card.protocol, shift_ppm), y

    def _joined(self, pieces: Iterator[Pairs]) -> Pairs:
        x, y = (DiskStore(self._folder).put(values.float()) for values in next(pieces))
        for more_x, more_y in pieces:
            x, y = x.store.extend(x, more_x.float()), y.store.extend(y, more_y.float())
        return x.load(), y.load()

    def _corrected(self, subject: Subject, targets: FitSettings) -> Tensor:
        table = self._card.pools
        assert subject.scan is not None and table is not None
        with collect_cautions(silent=True):  # The fit of the targets has raised them.
            corrected = correct_scan(*subject.scan, targets, table)
        spectra, shift_ppm = corrected.spectra, corrected.b0_shift_ppm
        used = included(spectra.offsets_ppm, table)
        self.offsets_ppm = spectra.offsets_ppm[used]
        return torch.column_stack(
            [spectra.z[:, used], *([] if shift_ppm is None else [shift_ppm])]
        ).cpu()
