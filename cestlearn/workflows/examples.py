"""What a network learns from: voxels with their targets or spectra, and augmented copies."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from cestlearn.core.scan import B0_SHIFT
from cestlearn.core.spill import Spill
from cestlearn.fitting.input_checks import included
from cestlearn.models.card import ModelCard
from cestlearn.training.augmentation import diseased, shifted
from cestlearn.workflows.cohort import Subject
from cestlearn.workflows.conventional import correct_scan
from cestlearn.workflows.model_settings import Neural
from cestlearn.workflows.parts import Part
from cestlearn.workflows.settings import Targets

Pairs = tuple[Tensor, Tensor]
_VOXELS_PER_BATCH = 8192


class Lessons:
    """One fold's voxels, with what the network's outputs are compared with."""

    def __init__(
        self,
        parts: Sequence[Part],
        model: Neural,
        card: ModelCard,
        folder: Path,
        corrections: Targets | None = None,
    ):
        """With `corrections`, those are the corrected spectra, and otherwise the targets."""
        self._model, self._card = model, card
        self.offsets_ppm = torch.zeros(0)
        """Of the spectra that the reconstruction loss wants."""
        self._folder, spill = folder, Spill(folder)
        self._spectra = {
            part.subject: spill.put(self._corrected(part.subject, corrections))
            for part in parts
            if corrections
        }

    def measured(self, parts: Sequence[Part], columns: list[int] | None = None) -> Pairs:
        """Like all that this class returns, they are mapped from disk."""

        def of(part: Part) -> Pairs:
            subject, rows = part.subject, part.rows
            wanted = self._spectra[subject].load() if self._spectra else subject.targets.values
            return subject.x[rows][:, columns or slice(None)], wanted[rows]

        return self._joined(map(of, parts))

    def augmented(self, parts: Sequence[Part], columns: list[int], seed: int) -> Pairs:
        """The copies are made from all inputs, so that a short protocol's are as good as any."""
        return self._joined((x[:, columns], y) for x, y in self._with_copies(parts, seed))

    def _joined(self, pieces: Iterator[Pairs]) -> Pairs:
        x, y = (Spill(self._folder).put(values.float()) for values in next(pieces))
        for more_x, more_y in pieces:
            x, y = x.spill.extend(x, more_x.float()), y.spill.extend(y, more_y.float())
        return x.load(), y.load()

    def _with_copies(self, parts: Sequence[Part], seed: int) -> Iterator[Pairs]:
        model, card, generator = self._model, self._card, torch.Generator().manual_seed(seed)
        x, y = self.measured(parts)
        yield from zip(x.split(_VOXELS_PER_BATCH), y.split(_VOXELS_PER_BATCH), strict=True)

        def drawn(share: float) -> list[Tensor]:
            rows = torch.randint(len(x), (round(share * len(x)),), generator=generator)
            return [batch for batch in rows.split(_VOXELS_PER_BATCH) if len(batch)]

        if card.pools is not None:
            for rows in drawn(model.pathology):
                yield diseased(x[rows], y[rows], card.protocol, card.pools, generator)
        for rows in drawn(model.b0_shifts):
            shift_ppm, new_y = (
                model.b0_sd_ppm * torch.randn(len(rows), generator=generator),
                y[rows],
            )
            # Counted from the end, where the spectra of the reconstruction loss have it too.
            new_y[:, card.target_names.index(B0_SHIFT) - len(card.target_names)] += shift_ppm
            yield shifted(x[rows], card.protocol, shift_ppm), new_y

    def noise_sd(self, columns: list[int]) -> Tensor:
        """It is in units of Z, so only frames get any."""
        return self._model.noise * self._card.protocol.is_frame[columns]

    def _corrected(self, subject: Subject, targets: Targets) -> Tensor:
        table = self._card.pools
        assert subject.scan is not None and table is not None
        corrected = correct_scan(*subject.scan, targets, table)
        spectra, shift_ppm = corrected.spectra, corrected.b0_shift_ppm
        used = included(spectra.offsets_ppm, table)
        self.offsets_ppm = spectra.offsets_ppm[used]
        return torch.column_stack(
            [spectra.z[:, used], *([] if shift_ppm is None else [shift_ppm])]
        ).cpu()
