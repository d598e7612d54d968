"""Voxels for Lightning, in batches that are slices of whole tensors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat

import lightning
import torch
from torch import Tensor, distributed

from cestlearn.core.devices import spare_bytes
from cestlearn.core.errors import InputError, about
from cestlearn.core.tensors import Array, as_float_tensor
from cestlearn.models.card import ModelCard
from cestlearn.selection.moments import Moments, as_matrices
from cestlearn.settings.training import BATCH_SIZE
from cestlearn.training.sampling import Blocks, Pairs, draw_rows

_VOXELS_PER_VALIDATION_BATCH = 8192


@dataclass(frozen=True, eq=False)
class Examples:
    """The training and validation voxels, in float32. They may be mapped from disk."""

    x: Tensor
    y: Tensor
    noise_sd: Tensor
    """(n_inputs,): the standard deviation of the noise that each training batch gains."""
    blocks: Blocks
    epoch_size: int
    """The number of rows that an epoch draws."""
    validation: Pairs | None = None


class VoxelDataModule(lightning.LightningDataModule):
    """Serves batches `(x, y)` of voxels, in their own units, to any Lightning module.

    Args:
        x: The inputs (n_voxels, n_inputs). Voxels with NaN or infinity are left out.
        y: The targets (n_voxels, n_targets), or (n_voxels,) for one target.
        validation: Another pair `(x, y)`, best from other subjects.
        noise: The standard deviation of the noise that is added to `x` in each training batch.
        batch_size: The voxels in one step. Under DDP, the devices share them.
        card: What the trained model is to remember about its inputs and targets.

    A subclass may give no arrays, and set `examples`, `moments` and `card` in its `setup`.
    """

    examples: Examples
    moments: Moments
    """Of the training voxels. They standardise a network, and are all that rowLASSO needs."""

    def __init__(
        self,
        x: Array | None = None,
        y: Array | None = None,
        *,
        validation: tuple[Array, Array] | None = None,
        noise: float = 0.0,
        batch_size: int = BATCH_SIZE,
        card: ModelCard | None = None,
    ):
        super().__init__()
        if batch_size < 1 or not noise >= 0:
            raise InputError("`batch_size` must be at least 1, and `noise` at least 0.")
        self.batch_size, self.card = batch_size, card
        if x is None and y is None:
            return
        if x is None or y is None:
            raise InputError("give both the inputs `x` and the targets `y`.")
        x, y = _finite_voxels(x, y)
        self.moments = Moments.of(x, y)
        held_out = None
        if validation is not None:
            with about("`validation`"):
                held_x, held_y = _finite_voxels(*validation)
            if (held_x.shape[1], held_y.shape[1]) != (self.n_inputs, self.n_targets):
                raise InputError("`validation` must have the same columns as `x` and `y`.")
            held_out = held_x.float(), held_y.float()
        noise_sd = torch.full((self.n_inputs,), float(noise))
        self.examples = Examples(x.float(), y.float(), noise_sd, [(len(x), 1)], len(x), held_out)

    @property
    def n_inputs(self) -> int:
        """The number of columns of `x`."""
        return self.moments.n_inputs

    @property
    def n_targets(self) -> int:
        """The number of columns of `y`."""
        return len(self.moments.target_mean)

    def train_dataloader(self) -> Iterable[Pairs]:
        """Return an epoch of random batches, which torch's global generator draws.

        The module in training may ask for `min_steps_per_epoch`. One that `needs_only_moments`
        gets a single empty batch.
        """
        module = self.trainer.lightning_module if self.trainer else None
        if getattr(module, "needs_only_moments", False):
            return _EmptyBatches(1)
        n_steps = self.examples.epoch_size // self.batch_size
        n_steps = max(n_steps, getattr(module, "min_steps_per_epoch", 1))
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        return _RandomBatches(self.examples, self.batch_size, n_steps, device)

    def val_dataloader(self) -> Iterable[Pairs]:
        """Return the validation voxels in order, or no batches if there are none."""
        held_out = self.examples.validation
        return OrderedBatches(*held_out) if held_out else _EmptyBatches(0)

    def predict_dataloader(self) -> Iterable[Pairs]:
        """Return the validation voxels in order, or the training voxels if there are none."""
        return OrderedBatches(*(self.examples.validation or (self.examples.x, self.examples.y)))


class _RandomBatches:
    """An epoch of random batches. They are sliced whole, as a DataLoader is 300 times slower."""

    def __init__(self, examples: Examples, batch_size: int, n_steps: int, device: torch.device):
        self.blocks, self.batch_size, self.n_steps = examples.blocks, batch_size, n_steps
        # What does not fit on a GPU stays on disk, and goes there batch by batch.
        fits = examples.x.nbytes + examples.y.nbytes < spare_bytes(device)
        self.x, self.y = (t.to(device) if fits else t for t in (examples.x, examples.y))
        self.noise_sd = examples.noise_sd.to(device)

    def __len__(self) -> int:
        return self.n_steps

    def __iter__(self) -> Iterator[Pairs]:
        # Processes with one seed share the same batch, so their number changes only the rounding.
        share = slice(None)
        if distributed.is_available() and distributed.is_initialized():
            share = slice(distributed.get_rank(), None, distributed.get_world_size())
        drawn = draw_rows(self.blocks, self.n_steps * self.batch_size).to(self.x.device)
        for rows in drawn.split(self.batch_size):
            x = self.x.index_select(0, rows).to(self.noise_sd.device)
            x.addcmul_(torch.randn_like(x), self.noise_sd)
            yield x[share], self.y.index_select(0, rows[share]).to(x.device)


class OrderedBatches:
    """Batches of voxels in order. Lightning would take a list of them for several loaders."""

    def __init__(self, x: Tensor, y: Tensor):
        self.x, self.y = (t.split(_VOXELS_PER_VALIDATION_BATCH) for t in (x, y))

    def __len__(self) -> int:
        return len(self.x)

    def __iter__(self) -> Iterator[Pairs]:
        return zip(self.x, self.y, strict=True)


class _EmptyBatches:
    """Batches without voxels. They have no length, or Lightning would warn of too few."""

    def __init__(self, count: int):
        self.count = count

    def __iter__(self) -> Iterator[Pairs]:
        return repeat((torch.empty(0), torch.empty(0)), self.count)


def _finite_voxels(x: Array, y: Array) -> Pairs:
    inputs, targets = as_matrices(*(as_float_tensor(values).detach().cpu() for values in (x, y)))
    finite = inputs.isfinite().all(dim=1) & targets.isfinite().all(dim=1)
    if not finite.any():
        raise InputError("no voxel has values for all inputs and targets.")
    return (inputs, targets) if finite.all() else (inputs[finite], targets[finite])
