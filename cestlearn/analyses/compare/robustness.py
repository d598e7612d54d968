"""How each model's error grows when a held-out scan is noisier, shifted, or has one bad frame."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cestlearn.analyses.compare.records import NO_DISTURBANCE, Robustness
from cestlearn.core.map_names import B0_SHIFT, headline_names
from cestlearn.core.protocol import B1_MAPS
from cestlearn.evaluation.error_measures import standardised_error
from cestlearn.experiments.folds import Fold
from cestlearn.experiments.parts import Part, sample
from cestlearn.experiments.scoring import Models
from cestlearn.models.card import ModelCard
from cestlearn.settings.analyses import ModelComparison
from cestlearn.training.augmentation import shifted

N_VOXELS = 1000


def disturbed_errors(
    fold: Fold, models: Models, card: ModelCard, analysis: ModelComparison, seed: int
) -> Iterator[Robustness]:
    """Score a fold's models under each disturbance, all on the same voxels and draws."""
    names = card.target_names
    headline = torch.tensor([name in headline_names(names) for name in names])

    def error_of(predicted: Tensor, wanted: Tensor) -> float:
        squared = (predicted - wanted).double().square().mean(dim=0)
        return float(standardised_error(squared, fold.moments.target_scale, weights=headline))

    for subject in fold.scored:
        if not len((part := Part(subject, fold.voxels)).rows):
            continue
        x, y = sample([part], N_VOXELS)
        common = list(_disturbed(x, y, card, analysis, torch.Generator().manual_seed(seed)))
        for label, model in models.items():
            cases = [(kind, level, z[:, model.inputs], wanted) for kind, level, z, wanted in common]
            for loss in analysis.frame_errors:
                damaged = _with_a_dark_frame(x, model.inputs, card, loss)
                worst = max(damaged, key=lambda inputs: error_of(model.predict(inputs), y))
                cases.append(("frame", loss, worst, y))
            for kind, level, inputs, wanted in cases:
                if model.trust:
                    values, _, outlier_score = model.assess(inputs)
                    flagged = float((outlier_score > 1).float().mean())
                else:
                    values, flagged = model.predict(inputs), torch.nan
                error = error_of(values, wanted)
                yield Robustness(label, subject.name, fold.split, kind, level, error, flagged)


def _disturbed(
    x: Tensor, y: Tensor, card: ModelCard, analysis: ModelComparison, generator: torch.Generator
) -> Iterator[tuple[str, float, Tensor, Tensor]]:
    yield NO_DISTURBANCE, 0.0, x, y
    is_frame = card.protocol.is_frame
    noise = torch.randn(x.shape, generator=generator) * is_frame
    for sd in analysis.added_noise if is_frame.any() else ():
        yield "noise", sd, x + sd * noise, y
    signs = 1.0 - 2 * (torch.arange(len(x)) % 2)
    for shift_ppm in analysis.b0_shifts_ppm if card.knows_b0 else ():
        moved = y.clone()
        moved[:, card.target_names.index(B0_SHIFT)] += signs * shift_ppm
        yield "b0_shift", shift_ppm, shifted(x, card.protocol, signs * shift_ppm), moved


def _with_a_dark_frame(
    x: Tensor, inputs: list[int], card: ModelCard, loss: float
) -> Iterator[Tensor]:
    """Yield the columns `inputs` of `x`, with the share `loss` taken from each frame in turn."""
    can_fail = torch.tensor([entry.kind not in B1_MAPS for entry in card.protocol.at(inputs)])
    own = x[:, inputs]
    return (own * (1 - loss * frame) for frame in torch.diag(can_fail.float()))
