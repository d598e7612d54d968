"""Reasons to doubt a model's maps."""

from collections.abc import Mapping

from torch import Tensor

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError
from cestlearn.core.tensors import some_rows
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.models.sensitivity import MIN_SHARE, Sensitivity

_FAR_FROM_TRAINING_SD = 3.0
_ENOUGH_VOXELS = 20_000


def check_usage(model: Model, card: ModelCard, on_simulated: bool = False) -> None:
    """Caution whoever takes the model to new scans about what it has not learned."""
    if card.simulated and not on_simulated:
        caution("The model was trained on simulated data, and is not for real scans.")
    check_sensitivity(model)
    if model.sensitivity is None:
        caution(
            "The model's sensitivity is unknown, and its maps can hide a lesion. Train it again "
            "from scans, which adds virtual lesions."
        )


def check_sensitivity(model: Model, measured: Mapping[str, float] | None = None) -> None:
    """Caution about each pool that the model is blind to, and say whether its maps are left out.

    Shares that were `measured` on new subjects count beside those that the model remembers.
    """
    known = model.sensitivity or Sensitivity({}, {})
    shares = {**(measured or {}), **{pool: known.shares[pool] for pool in known.blind}}
    remedy = "Train it with a higher model.pathology"
    remedy += "." if model.is_linear else ", or for longer."
    for pool, share in shares.items():
        if share < MIN_SHARE:
            # Rounding must not make it read as the limit itself.
            shown = f"only {min(max(share, 0), MIN_SHARE - 0.01):.0%} of a change in {pool}"
            caution(
                f"The {pool} maps are left out, because the model shows {shown}."
                if pool in known.left_out
                else f"The {pool} map shows {shown}, so it can hide a lesion. {remedy}"
            )


def check_domain(model: Model, x: Tensor, refuse: bool = False) -> None:
    """Caution about inputs `x` that are unlike the training data, although their offsets match.

    With `refuse`, that is an error, for maps that no fit is there to check.
    """
    x = some_rows(x, _ENOUGH_VOXELS).to(model.input_mean.device)
    distance = float(model.standardise(x).square().mean(dim=1).sqrt().median())
    if not distance > _FAR_FROM_TRAINING_SD:
        return
    cause = f"typical voxel's inputs lie {distance:.1f} standard deviations from the training data"
    if refuse:
        raise InputError(
            f"the {cause}, so the maps would be wrong. Check the field strength and the "
            "saturation, and that the mask holds the same organ as in training. Otherwise train on "
            "scans like this one, or fit it."
        )
    caution(
        f"The {cause}, so do not trust these maps. Check the field strength, saturation and tissue."
    )
