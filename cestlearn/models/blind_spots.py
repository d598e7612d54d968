"""Pools that a shortened protocol does not look at."""

from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.physics.pools import WATER


def blind_spot_cautions(model: LinearProjection, card: ModelCard) -> list[str]:
    """Such a pool's map can score well on healthy subjects, and still show no lesion at all."""
    if card.pools is None:
        return []
    offsets = [card.protocol.inputs[column].offset_ppm for column in model.inputs]
    weights = dict(zip(card.target_names, model.layer.weight.tolist(), strict=True))
    blind = []
    for pool in card.pools.pools:
        row, (center, reach) = weights.get(f"{pool.name}_amplitude"), card.pools.window(pool)
        if pool.name != WATER and row and any(row):
            used = [w for w, weight in zip(offsets, row, strict=True) if weight and w is not None]
            if all(abs(offset - center) > reach for offset in used):
                blind.append(f"{pool.name} ({center:g} ppm)")
    if not blind:
        return []
    return [
        f"The model has no offset near {' or '.join(blind)}. It infers that from other signals, "
        "so its map can miss a lesion entirely. If it matters, train with more inputs, "
        "model=exchange or model.keep."
    ]
