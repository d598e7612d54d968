"""Select a network's inputs by group L1 on its first layer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cestlearn.models.network import Network
from cestlearn.training.fista import shrink_columns

PENALTY = 0.2
WEIGHT_DECAY = 0.1
"""Without it the next layer would grow as fast as the first one shrinks."""
_PRUNING = (0.15, 0.9)
"""The stretch of training over which the groups go."""


class Pruning(nn.Module):
    """Each step ends with rowLASSO's proximal step, and the weakest groups go on a schedule.

    With noisy mini-batch gradients the penalty ranks the inputs, but leaves few at exactly zero.
    """

    groups: Tensor
    alive: Tensor

    def __init__(self, groups: Sequence[Sequence[int]], n_retained: int):
        """`groups` hold positions among the network's inputs. The other inputs stay."""
        super().__init__()
        self.n_retained = n_retained
        self.register_buffer("groups", torch.tensor(groups))
        self.register_buffer("alive", torch.ones(len(groups), dtype=torch.bool))

    @torch.no_grad()
    def step(self, network: Network, learning_rate: float, progress: float) -> None:
        weight = next(network.body.parameters())
        by_group = weight[:, self.groups.T].flatten(end_dim=1)
        norms = by_group.norm(dim=0).masked_fill(~self.alive, -1)
        first, last = _PRUNING
        share = min(max((progress - first) / (last - first), 0), 1)
        n_alive = round(len(norms) ** (1 - share) * self.n_retained**share)
        self.alive[norms.argsort(stable=True)[: len(norms) - n_alive]] = False
        shrink_columns(by_group, learning_rate * PENALTY)
        weight[:, self.groups.T] = (by_group * self.alive).view(len(weight), *self.groups.T.shape)
