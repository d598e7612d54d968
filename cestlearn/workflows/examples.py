"""What a network learns from: voxels with their targets or spectra, and augmented copies."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cestlearn.core.scan import B0_SHIFT
from cestlearn.fitting.input_checks import included
from cestlearn.models.card import ModelCard
from cestlearn.training.augmentation import diseased, shifted
from cestlearn.workflows.cohort import Subject
from cestlearn.workflows.conventional import correct_scan
from cestlearn.workflows.model_settings import Neural
from cestlearn.workflows.parts import Part
from cestlearn.workflows.settings import Targets

_VOXELS_PER_BATCH = 8192


class Lessons:
    """One fold's voxels, with what the network's outputs are compared with."""

    def __init__(
        self,
        parts: Sequence[Part],
        model: Neural,
        card: ModelCard,
        corrections: Targets | None = None,
    ):
        """With `corrections`, those are the corrected spectra, and otherwise the targets."""
        self._model, self._card = model, card
        self.offsets_ppm = torch.zeros(0)
        """Of the spectra that the reconstruction loss wants."""
        self._wanted = {
            part.subject: (
                self._corrected(part.subject, corrections)
                if corrections
                else part.subject.targets.values
            )
            for part in parts
        }

    def measured(self, parts: Sequence[Part]) -> tuple[Tensor, Tensor]:
        return (
            torch.cat([part.subject.x[part.rows] for part in parts]).float(),
            torch.cat([self._wanted[part.subject][part.rows] for part in parts]).float(),
        )

    def augmented(
        self, parts: Sequence[Part], columns: list[int], seed: int
    ) -> tuple[Tensor, Tensor]:
        """The copies are made from all inputs, so that a short protocol's are as good as any."""
        model, card, generator = self._model, self._card, torch.Generator().manual_seed(seed)
        x, y = self.measured(parts)
        pieces = [(x[:, columns], y)]

        def drawn(share: float) -> list[Tensor]:
            rows = torch.randint(len(x), (round(share * len(x)),), generator=generator)
            return [batch for batch in rows.split(_VOXELS_PER_BATCH) if len(batch)]

        if card.pools is not None:
            for rows in drawn(model.pathology):
                new_x, new_y = diseased(x[rows], y[rows], card.protocol, card.pools, generator)
                pieces.append((new_x[:, columns], new_y))
        for rows in drawn(model.b0_shifts):
            shift_ppm, new_y = (
                model.b0_sd_ppm * torch.randn(len(rows), generator=generator),
                y[rows],
            )
            # Counted from the end, where the spectra of the reconstruction loss have it too.
            new_y[:, card.target_names.index(B0_SHIFT) - len(card.target_names)] += shift_ppm
            pieces.append((shifted(x[rows], card.protocol, shift_ppm)[:, columns], new_y))
        inputs, wanted = map(torch.cat, zip(*pieces, strict=True))
        return inputs, wanted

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
        return torch.column_stack([spectra.z[:, used], *([] if shift_ppm is None else [shift_ppm])])
