"""Train a network under any Lightning Trainer."""

import copy
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from cestlearn.core.errors import ConvergenceError, InputError
from cestlearn.models.network import Blueprint, ModuleClass, Network, check_voxelwise
from cestlearn.settings.training import BETA, HIDDEN, LEARNING_RATE
from cestlearn.training.module import VoxelModule
from cestlearn.training.objectives import Objective, Supervised
from cestlearn.training.starts import standardise_inputs, standardise_targets

TRAINING_LOSS = "training_loss"
_MIN_STEPS_PER_EPOCH = 100
_WARM_UP = 0.05
"""The share of all steps over which the learning rate rises."""
_FINAL_RATE = 1e-8
_MAX_GRADIENT_NORM = 1.0


class NetworkModule(VoxelModule):
    """Trains a `Network`, which is `self.model`, and logs `training_loss` and `validation_error`.

    Args:
        network: None for deepCEST, or your class, which is called as
            `network(n_inputs, n_outputs, **options)`. Both are built and standardised from the
            data module. A ready `Network` is trained as it is, also from plain DataLoaders.
        hidden: The widths of deepCEST's hidden layers.
        options: Further arguments of your class.
        predicts_sd: Whether a new network gives a mean and a standard deviation for each target,
            and learns by their likelihood. Otherwise it learns by the squared error.
        beta: The weighting of that likelihood, from 0 to 1.
        objective: Another loss, in place of those two.
        learning_rate: AdamW's peak rate. The rate rises over the first 5% of the Trainer's steps,
            and falls to zero along a cosine. It is constant if the Trainer has no limit.
        seed: Fixes the first weights, and seeds torch afresh in each epoch, so that a fit which
            resumes from an epoch's checkpoint ends with the same weights.
    """

    model: Network

    def __init__(
        self,
        network: Network | ModuleClass | None = None,
        *,
        hidden: Sequence[int] = HIDDEN,
        options: dict[str, Any] | None = None,
        predicts_sd: bool = True,
        beta: float = BETA,
        objective: Objective | None = None,
        learning_rate: float = LEARNING_RATE,
        seed: int | None = None,
    ):
        super().__init__()
        if not learning_rate > 0:
            raise InputError(f"`learning_rate` must be above 0, not {learning_rate}.")
        # NumPy's numbers would keep a checkpoint from loading with `weights_only`.
        hidden, beta, learning_rate = tuple(map(int, hidden)), float(beta), float(learning_rate)
        self.save_hyperparameters(ignore=["network", "objective"])
        self.hidden, self.options, self.predicts_sd = hidden, options or {}, predicts_sd
        self.learning_rate, self.seed = learning_rate, seed
        self.objective = Supervised(beta) if objective is None else objective
        self.error_power = self.objective.error_power
        self.min_steps_per_epoch = _MIN_STEPS_PER_EPOCH
        """A small cohort is passed several times in an epoch, or the network would learn little."""
        self._module_class: ModuleClass | None = None
        self._was_ready = isinstance(network, Network)
        if isinstance(network, Network):
            self.model, self.card = network, network.card
        elif isinstance(network, nn.Module):
            raise InputError(
                f"`network` takes the class {type(network).__name__} and not an instance, because "
                "the data decide its sizes. Give its further arguments with `options`."
            )
        else:
            self._module_class = network

    def setup(self, stage: str) -> None:
        """Build and standardise the network, unless it exists."""
        if not hasattr(self, "model"):
            moments = self._training_moments("Give it a data module, or a ready Network.")
            own = self._module_class
            blueprint = Blueprint(
                hidden=() if own else self.hidden,
                predicts_sd=self.predicts_sd,
                class_name=own.__name__ if own else None,
                options=self.options,
                seed=int(torch.randint(2**31, ())) if self.seed is None else self.seed,
            )
            self.model = Network(range(moments.n_inputs), len(moments.target_mean), blueprint, own)
            # In a user's own class, each input stays one offset.
            standardise_inputs(self.model, moments, whiten=not own)
            standardise_targets(self.model, moments)
        if stage == "fit":
            self.model.trust = self.model.sensitivity = None  # They describe the old weights.
        if stage == "fit" or self.card is None:
            earlier = self.card
            self._read_card()
            if earlier and self.card and earlier is not self.card:  # The weights stay.
                self.card = earlier.continued_on(self.card)
        self.model.card = self.card

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        """Return AdamW, with a learning rate that is set in every step."""
        # A fused optimiser cannot clip the gradients of mixed precision.
        fused = "mixed" not in self.trainer.precision
        optimiser = AdamW(self.parameters(), self.learning_rate, weight_decay=0, fused=fused)
        n_steps, floor = self.trainer.estimated_stepping_batches, _FINAL_RATE / self.learning_rate

        def factor(step: int) -> float:
            if not 0 < n_steps < math.inf:
                return 1
            done = min((step + 1) / n_steps, 1)
            return min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2) + floor

        schedule: Any = {"scheduler": LambdaLR(optimiser, factor), "interval": "step"}
        return {"optimizer": optimiser, "lr_scheduler": schedule}

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip the gradients to a norm of 1, unless the Trainer has a `gradient_clip_val`."""
        limit = _MAX_GRADIENT_NORM if gradient_clip_val is None else gradient_clip_val
        self.clip_gradients(optimizer, limit, gradient_clip_algorithm)

    def on_fit_start(self) -> None:
        """Put the network into training mode."""
        self.train()
        self._losses: list[Tensor] = []

    def on_train_epoch_start(self) -> None:
        """Make the epoch's batches, noise and dropout depend on the seed and its number alone."""
        if self.seed is not None:
            torch.manual_seed(hash((self.seed, self.current_epoch)) % 2**32)

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        """Return the loss of one batch `(x, y)`."""
        x, y = batch
        loss = self.objective(self.model, self._retained(x), y)
        self._losses.append(loss.detach())
        if self.trainer.is_last_batch:  # Logging in every step would slow it by a sixth.
            self._log_loss()
        return loss

    def error(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the objective's error, which by default is the standardised RMS error."""
        return self.objective.error(self.model, x, y)

    def on_train_epoch_end(self) -> None:
        """Log the loss of an epoch that was cut short."""
        if self._losses:
            self._log_loss()

    def on_fit_end(self) -> None:
        """Leave the network in eval mode."""
        self.eval()
        if self.model.blueprint.class_name:  # Once more, as untrained weights of zero can hide it.
            check_voxelwise(self._plain_copy().body, len(self.model.inputs))

    def get_extra_state(self) -> dict[str, Any]:
        """Describe the network in plain data, so that a checkpoint alone can rebuild it."""
        model = self.model
        return {"inputs": model.inputs, "n_targets": model.n_targets, **asdict(model.blueprint)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Build the network that a checkpoint describes, before its weights are loaded."""
        if self._was_ready or (hasattr(self, "model") and state == self.get_extra_state()):
            return
        fields = dict(state)
        inputs, n_targets = fields.pop("inputs"), fields.pop("n_targets")
        if (name := fields["class_name"]) and self._module_class is None:
            raise InputError(f"checkpoints hold no code. Give your class {name} with `network`.")
        self.model = Network(inputs, n_targets, Blueprint(**fields), self._module_class)
        self.model.card = self.card

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the network's outputs for fixed inputs, by which changed code is recognised."""
        checkpoint["probe"] = self._plain_copy().probe()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Refuse a checkpoint whose weights no longer give the outputs that they gave."""
        self.load_state_dict(checkpoint["state_dict"])
        if not self._plain_copy().gives(checkpoint["probe"]):
            raise InputError(
                "the network's code has changed since the checkpoint was written. Use the code as "
                "it was then, or train afresh."
            )

    def _log_loss(self) -> None:
        loss = self.trainer.strategy.reduce(torch.stack(self._losses).mean())
        self._losses.clear()
        if not loss.isfinite():
            raise ConvergenceError(
                "the network's loss is not finite. Lower the learning rate. In a module of your "
                "own, look for a root, a logarithm or a division."
            )
        self.log(TRAINING_LOSS, loss, prog_bar=True, on_step=False, on_epoch=True, sync_dist=True)

    def _plain_copy(self) -> Network:
        return copy.deepcopy(self.model).cpu().float().eval()
