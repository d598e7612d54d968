"""The contract of every model, linear or neural."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cestlearn.core.devices import batch_size
from cestlearn.core.errors import InputError
from cestlearn.core.precision import full_precision
from cestlearn.core.tensors import as_float_tensor
from cestlearn.models.card import ModelCard
from cestlearn.models.sensitivity import Sensitivity
from cestlearn.models.trust import Trust

_VOXELS_PER_BATCH = 8192


class Assessment(NamedTuple):
    """Predictions (..., n_targets) with their uncertainty, and each voxel's outlier score (...)."""

    values: Tensor
    sd: Tensor
    """Scaled so that values ± 1.645 sd held 90% of held-out training voxels."""
    outlier_score: Tensor
    """Above 1, the voxel's inputs lie outside the training data."""


class Model(nn.Module):
    """Predicts parameter maps from uncorrected spectra, and carries its own standardisation.

    y = target_mean + target_scale * f((x - input_mean) / input_scale)

    `inputs` lists the columns of the full input matrix that `x` must hold.
    """

    is_linear = False
    """Whether the model is a linear projection, whose weights are solved for and not trained."""

    input_mean: Tensor
    input_scale: Tensor
    target_mean: Tensor
    target_scale: Tensor

    def __init__(self, inputs: Sequence[int], n_targets: int, dtype: torch.dtype):
        super().__init__()
        self.inputs = list(inputs)
        self.card: ModelCard | None = None
        self.trust: Trust | None = None
        self.sensitivity: Sensitivity | None = None
        for side, size in (("input", len(inputs)), ("target", n_targets)):
            self.register_buffer(f"{side}_mean", torch.zeros(size, dtype=dtype))
            self.register_buffer(f"{side}_scale", torch.ones(size, dtype=dtype))

    def estimate(self, standardised: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return f (..., n_targets), and the model's own standard deviation of it or None."""
        raise NotImplementedError

    @property
    def dependence(self) -> Tensor:
        """Whether each input can change each target, as (n_targets, n_inputs)."""
        return (self.target_scale > 0)[:, None].expand(-1, len(self.inputs))

    @property
    def left_out_maps(self) -> set[str]:
        """The names of the targets that the model is too blind to give."""
        return self.left_out_among(self.card.target_names if self.card else ())

    def left_out_among(self, names: Sequence[str]) -> set[str]:
        """Return those of the targets `names` that the model is too blind to give."""
        return self.sensitivity.left_out_among(names) if self.sensitivity else set()

    def standardise(self, x: Tensor) -> Tensor:
        """Return the inputs (..., n_inputs) in standard deviations from their training mean."""
        return (x.to(self.input_mean.dtype) - self.input_mean) / self.input_scale

    def standardise_targets(self, y: Tensor) -> Tensor:
        """Return the targets (..., n_targets) in the units of f. A constant target becomes 0."""
        return ((y - self.target_mean) / self.target_scale).nan_to_num(0, 0, 0)

    def forward(self, x: Tensor) -> Tensor:
        """Map inputs (..., n_inputs) to targets (..., n_targets), both in their own units."""
        self._check_shape(x)
        return self.target_mean + self.target_scale * self.estimate(self.standardise(x))[0]

    def forward_with_trust(self, x: Tensor) -> Assessment:
        """Return what `assess` does, for a tensor on the model's device, and with gradients."""
        if self.trust is None:
            raise InputError(
                "the model is not calibrated, so it has no uncertainty. Train it with "
                "cestlearn.train or train.py, which calibrate it on held-out voxels."
            )
        standardised = self.standardise(x)
        values, own_sd = self.estimate(standardised)
        sd, score = self.trust(standardised, values, own_sd)
        return Assessment(self.target_mean + self.target_scale * values, sd, score)

    @torch.no_grad()
    @full_precision()
    def predict(self, x: ArrayLike | Tensor) -> Tensor:
        """Predict the targets of any array (..., n_inputs), in its precision, without gradients."""
        x = as_float_tensor(x)
        return _joined([self(batch) for batch in self._batches(x)], x)

    @torch.no_grad()
    @full_precision()
    def assess(self, x: ArrayLike | Tensor) -> Assessment:
        """Predict the targets, with the uncertainty of each and the outlier score of each voxel."""
        x = as_float_tensor(x)
        batches = map(self.forward_with_trust, self._batches(x))
        return Assessment(*(_joined(parts, x) for parts in zip(*batches, strict=True)))

    def _check_shape(self, x: Tensor) -> None:
        if x.shape[-1:] != (len(self.inputs),):
            raise InputError(
                f"x has shape {tuple(x.shape)}, but the model takes {len(self.inputs)} inputs. "
                "Pass x[..., model.inputs]."
            )

    def _batches(self, x: Tensor) -> Iterator[Tensor]:
        self._check_shape(x)
        rows = x.reshape(x.shape[:-1].numel(), len(self.inputs))
        device = self.input_mean.device
        size = batch_size(device, _VOXELS_PER_BATCH, 2**14)
        return (batch.to(device) for batch in rows.split(size))


def _joined(batches: Sequence[Tensor], x: Tensor) -> Tensor:
    rows = torch.cat(list(batches))
    return rows.reshape((*x.shape[:-1], *rows.shape[1:])).to(x)
