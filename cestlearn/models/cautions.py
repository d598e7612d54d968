"""Reasons to doubt a model's maps."""

from torch import Tensor

from cestlearn.core.tensors import some_rows
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.physics.pools import WATER

_FAR_FROM_TRAINING_SD = 3.0
_ENOUGH_VOXELS = 20_000


def usage_cautions(model: Model, card: ModelCard) -> list[str]:
    """For whoever takes the model to new scans."""
    simulated = ["The model was trained on simulated data, and is not for real scans."]
    return simulated * card.simulated + blind_spot_cautions(model, card)


def blind_spot_cautions(model: Model, card: ModelCard) -> list[str]:
    """Such a pool's map can score well on healthy subjects, and still show no lesion at all."""
    if card.pools is None:
        return []
    offsets = [entry.offset_ppm for entry in card.protocol.at(model.inputs)]
    depends = dict(zip(card.target_names, model.dependence.tolist(), strict=True))
    known = [entry.offset_ppm for entry in card.protocol.inputs if entry.offset_ppm is not None]
    blind = {}
    for pool in card.pools.pools:
        row, (center, reach) = depends.get(f"{pool.name}_amplitude"), card.pools.window(pool)
        if pool.name != WATER and row and any(row):
            used = [w for w, uses in zip(offsets, row, strict=True) if uses and w is not None]
            if all(abs(offset - center) > reach for offset in used):
                blind[pool.name] = f"{min(known, key=lambda offset: abs(offset - center)):g}"
    if not blind:
        return []
    return [
        f"The model has no offset near {' or '.join(blind)}. It infers the amplitude from other "
        "signals, so its map can miss a lesion entirely. If that matters, train with "
        f"model.keep=[{','.join(blind.values())}]."
    ]


def domain_cautions(model: Model, x: Tensor) -> list[str]:
    """The offsets can match while the field, the saturation or the tissue do not."""
    x = some_rows(x, _ENOUGH_VOXELS).to(model.input_mean.device)
    distance = float(model.standardise(x).square().mean(dim=1).sqrt().median())
    if not distance > _FAR_FROM_TRAINING_SD:
        return []
    return [
        f"The typical voxel's inputs lie {distance:.1f} standard deviations from the training "
        "data, so do not trust these maps. Check the field strength, saturation and tissue."
    ]
