"""How each model's error grows when a held-out scan is noisier, shifted, or has one bad frame."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cestlearn.core.protocol import B1_MAPS
from cestlearn.core.scan import B0_SHIFT, headline_names
from cestlearn.evaluation.model_comparison import NO_DISTURBANCE, Robustness
from cestlearn.experiments.folds import Fold
from cestlearn.experiments.parts import Part, sample
from cestlearn.experiments.scoring import Models
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.settings.analyses import ModelComparison
from cestlearn.training.augmentation import shifted

N_VOXELS = 1000


def disturbed_errors(
    fold: Fold, models: Models, card: ModelCard, analysis: ModelComparison, seed: int
) -> Iterator[Robustness]:
    """All models get the same voxels and the same draws."""
    headline = [card.target_names.index(name) for name in headline_names(card.target_names)]
    scale = fold.moments.target_scale
    for subject in fold.scored:
        if not len((part := Part(subject, fold.voxels)).rows):
            continue
        x, y = sample([part], N_VOXELS)
        common = list(_disturbed(x, y, card, analysis, torch.Generator().manual_seed(seed)))
        for label, model in models.items():
            cases = [(kind, level, z[:, model.inputs], wanted) for kind, level, z, wanted in common]
            for loss in analysis.frame_errors:
                damaged = _with_worst_frame(model, card, x, y, loss, headline, scale)
                cases.append(("frame", loss, damaged, y))
            for kind, level, inputs, wanted in cases:
                if model.trust:
                    values, _, outlier_score = model.assess(inputs)
                    flagged = float((outlier_score > 1).float().mean())
                else:
                    values, flagged = model.predict(inputs), torch.nan
                error = float(_error(values, wanted, headline, scale))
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


def _with_worst_frame(
    model: Model,
    card: ModelCard,
    x: Tensor,
    y: Tensor,
    loss: float,
    headline: list[int],
    scale: Tensor,
) -> Tensor:
    """The model's inputs, with the share `loss` taken from the frame where that hurts it most."""
    can_fail = torch.tensor([e.kind not in B1_MAPS for e in card.protocol.at(model.inputs)])
    own = x[:, model.inputs]
    damaged = (own * (1 - loss * frame) for frame in torch.diag(can_fail.float()))
    return max(damaged, key=lambda inputs: float(_error(model.predict(inputs), y, headline, scale)))


def _error(predicted: Tensor, y: Tensor, headline: list[int], scale: Tensor) -> Tensor:
    return ((predicted - y) / scale)[:, headline].square().mean().sqrt()
