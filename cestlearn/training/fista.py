"""FISTA with a group-L1 penalty, as a torch optimiser."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT


def shrink_columns(weight: Tensor, threshold: float) -> None:
    """Shorten each column by `threshold` or zero it, in place: the proximal step of group L1."""
    norms = torch.linalg.vector_norm(weight, dim=0, keepdim=True)
    weight.addcdiv_(weight, norms.div_(threshold).clamp_min_(1), value=-1)


class GroupFISTA(Optimizer):
    """Minimise loss + penalty * sum over j of |weight[:, j]|, which drops whole inputs of a layer.

    `lr` must not exceed 1 / L, where L is the Lipschitz constant of the loss's gradient, and the
    loss must be full-batch: noisy gradients do not find the support when inputs are collinear.
    Momentum restarts whenever it points uphill. Like L-BFGS, `step` needs a closure that sets the
    gradients, because they are taken at an extrapolated point. Between steps the parameters hold
    the iterate, with exact zeros. Give biases a parameter group with `penalty=0`.
    """

    def __init__(self, params: ParamsT, lr: float, penalty: float):
        if not (lr > 0 and penalty >= 0):
            raise ValueError(f"lr must be above 0 and penalty at least 0, not {lr} and {penalty}")
        super().__init__(params, {"lr": lr, "penalty": penalty})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one proximal step, and return what `closure` returns."""
        if closure is None:
            raise ValueError("GroupFISTA.step needs a closure that computes the gradients")
        parameters = [(p, group) for group in self.param_groups for p in group["params"]]
        previous = [parameter.clone() for parameter, _ in parameters]
        for parameter, _ in parameters:
            if state := self.state[parameter]:
                parameter.add_(state["velocity"], alpha=state["momentum"])
        with torch.enable_grad():
            loss = closure()

        uphill = 0.0
        for (parameter, group), before in zip(parameters, previous, strict=True):
            after = parameter.clone()
            if parameter.grad is not None:
                after.add_(parameter.grad, alpha=-group["lr"])
                if threshold := group["lr"] * group["penalty"]:
                    shrink_columns(after, threshold)
            velocity = self.state[parameter]["velocity"] = after - before
            uphill += float(torch.dot(parameter.sub_(after).flatten(), velocity.flatten()))
            parameter.copy_(after)
        for parameter, _ in parameters:
            state = self.state[parameter]
            t = 1.0 if uphill > 0 else state.get("t", 1.0)
            state["t"] = (1 + math.sqrt(1 + 4 * t * t)) / 2
            state["momentum"] = (t - 1) / state["t"]
        return loss
