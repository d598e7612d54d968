"""The contract of every model, linear or neural."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cestlearn.core.devices import batch_size
from cestlearn.core.errors import InputError
from cestlearn.core.tensors import as_float_tensor
from cestlearn.models.card import ModelCard
from cestlearn.models.sensitivity import Sensitivity
from cestlearn.models.trust import Trust

_VOXELS_PER_BATCH = 8192


class Assessment(NamedTuple):
    values: Tensor
    sd: Tensor
    """Scaled so that values ± 1.645 sd held 90% of held-out training voxels."""
    outlier_score: Tensor
    """Above 1, the voxel's inputs lie outside the training data."""


class Model(nn.Module):
    """y = target_mean + target_scale * f((x - input_mean) / input_scale).

    `inputs` lists the columns of the full input matrix that `x` must hold.
    """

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
        """f, and the model's own standard deviation of it, if it has one."""
        raise NotImplementedError

    @property
    def dependence(self) -> Tensor:
        """(n_targets, n_inputs): whether each input can change each target."""
        return (self.target_scale > 0)[:, None].expand(-1, len(self.inputs))

    @property
    def left_out_maps(self) -> set[str]:
        """The names of the targets that the model is too blind to give."""
        return self.sensitivity.left_out_maps if self.sensitivity else set()

    def standardise(self, x: Tensor) -> Tensor:
        return (x.to(self.input_mean.dtype) - self.input_mean) / self.input_scale

    def forward(self, x: Tensor) -> Tensor:
        """From (..., n_inputs) to (..., n_targets), both in their own units."""
        self._check_shape(x)
        return self.target_mean + self.target_scale * self.estimate(self.standardise(x))[0]

    def forward_with_trust(self, x: Tensor) -> Assessment:
        if self.trust is None:
            raise InputError(
                "the model is not calibrated, so it has no uncertainty. Train it with train.py of "
                "cestlearn 0.4 or later."
            )
        standardised = self.standardise(x)
        values, own_sd = self.estimate(standardised)
        sd, score = self.trust(standardised, values, own_sd)
        return Assessment(self.target_mean + self.target_scale * values, sd, score)

    @torch.no_grad()
    def predict(self, x: ArrayLike | Tensor) -> Tensor:
        """Like calling the model, but for any array, without gradients and in `x`'s precision."""
        x = as_float_tensor(x)
        return _joined([self(batch) for batch in self._batches(x)], x)

    @torch.no_grad()
    def assess(self, x: ArrayLike | Tensor) -> Assessment:
        """`predict`, with the uncertainty of each value and the outlier score of each voxel."""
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
