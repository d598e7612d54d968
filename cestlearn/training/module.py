"""What the Lightning modules share: validation and prediction with the model that they train."""

from collections.abc import Sequence

import lightning
import torch
from torch import Tensor

from cestlearn.core.errors import InputError
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.selection.moments import Moments

VALIDATION_ERROR = "validation_error"


class VoxelModule(lightning.LightningModule):
    """Trains `self.model`, and logs its `validation_error` over all validation voxels.

    A batch's `x` holds either every column of the input matrix, or just the model's `inputs`.
    """

    model: Model

    def __init__(self) -> None:
        super().__init__()
        self.card: ModelCard | None = None
        self.error_power = 2
        """The errors of batches pool as a power mean: 2 for an RMS, and 1 for a plain mean."""
        self._errors: list[tuple[float, int]] = []

    def error(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the validation error of one batch, whose `x` holds the model's inputs."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        """Predict the targets (n_voxels, n_targets), in their own units."""
        return self.model(self._retained(x).to(self.model.input_mean.device)).to(x.device)

    def predict_step(self, batch: Tensor | Sequence[Tensor]) -> Tensor:
        """Predict the targets of a batch `x`, `(x,)` or `(x, y)`."""
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def on_validation_epoch_start(self) -> None:
        """Forget the errors of the last validation."""
        self._errors = []

    def validation_step(self, batch: Sequence[Tensor]) -> None:
        """Note the error of one batch `(x, y)`."""
        x, y = batch
        self._errors.append((float(self.error(self._retained(x), y)), len(x)))

    def on_validation_epoch_end(self) -> None:
        """Log the error of all batches and devices together."""
        self._log_error(VALIDATION_ERROR)

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step

    def on_test_epoch_end(self) -> None:
        """Log the same error of the test voxels, as `test_error`."""
        self._log_error("test_error")

    def _log_error(self, name: str) -> None:
        if not self._errors:
            return
        errors, counts = torch.tensor(self._errors, dtype=torch.float64).T
        sums = torch.stack([counts @ errors**self.error_power, counts.sum()])
        total, count = self.trainer.strategy.reduce(sums.float().to(self.device), reduce_op="sum")
        error = (total / count) ** (1 / self.error_power)
        self.log(name, error, prog_bar=True, sync_dist=True)

    def _retained(self, x: Tensor) -> Tensor:
        inputs = self.model.inputs
        if x.shape[-1] == len(inputs):
            return x
        if x.shape[-1] <= max(inputs, default=0):
            raise InputError(
                f"x has {x.shape[-1]} columns. Give the model's {len(inputs)} inputs, or the whole "
                "input matrix that it was made for."
            )
        return x[..., inputs]

    def _read_card(self) -> None:
        self.card = getattr(self.trainer.datamodule, "card", None) or self.card  # type: ignore[attr-defined]

    def _training_moments(self, remedy: str) -> Moments:
        moments = getattr(self.trainer.datamodule, "moments", None)  # type: ignore[attr-defined]
        if not isinstance(moments, Moments):
            raise InputError(
                f"{type(self).__name__} needs the moments of the training voxels. {remedy}"
            )
        return moments
