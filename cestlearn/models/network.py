"""Neural models: a dense network or a user's own module, inside the common standardisation."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from cestlearn.core.errors import InputError, users_code
from cestlearn.core.precision import full_precision
from cestlearn.models.base import Model

ModuleClass = Callable[..., nn.Module]
_MIN_SD = 1e-3


@dataclass(frozen=True)
class Blueprint:
    """A network's shape, as plain data that a model file can hold."""

    hidden: Sequence[int] = ()
    predicts_sd: bool = False
    linear_path: bool = False
    """Whether the body only corrects a fixed linear projection."""
    bounded: bool = False
    """Whether each target stays within target_mean ± target_scale."""
    class_name: str | None = None
    """The name of a user's own class. It serves messages alone, and is never looked up."""
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    """The seed of the first weights. It is kept, as a user's body may draw unsaved numbers too."""


class Network(Model):
    """A neural model, whose `body` is dense or is made by a user's `module_class`.

    The body maps whitened inputs to standardised targets, followed by their standard deviations
    if the blueprint asks for them. A new network has means of 0 and scales of 1.
    """

    whitening: Tensor
    projection: Tensor
    output_mixing: Tensor
    output_start: Tensor

    def __init__(
        self,
        inputs: Sequence[int],
        n_targets: int,
        blueprint: Blueprint,
        module_class: ModuleClass | None = None,
    ):
        super().__init__(inputs, n_targets, torch.float32)
        self.blueprint, self.n_targets = blueprint, n_targets
        sizes = (len(inputs), 2 * n_targets if blueprint.predicts_sd else n_targets)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(blueprint.seed)
            if module_class is None:
                self.body = _dense(sizes[0], *blueprint.hidden, sizes[1])
            else:
                self.body = _own_body(module_class, *sizes, blueprint.options)
        self.register_buffer("whitening", torch.eye(len(inputs)))
        if blueprint.linear_path:
            self.register_buffer("projection", torch.zeros(len(inputs), n_targets))
        if blueprint.bounded:
            self.register_buffer("output_mixing", torch.eye(n_targets))
            self.register_buffer("output_start", torch.zeros(n_targets))
        self.eval()

    def estimate(self, standardised: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the standardised targets, and their standard deviations or None."""
        # A user's module is promised rows.
        rows = self.body((standardised @ self.whitening).reshape(-1, len(self.inputs)))
        outputs = rows.reshape((*standardised.shape[:-1], rows.shape[-1]))
        values = outputs[..., : self.n_targets]
        if self.blueprint.linear_path:
            values = values + standardised @ self.projection
        if self.blueprint.bounded:
            values = torch.tanh(self.output_start + values @ self.output_mixing)
        if not self.blueprint.predicts_sd:
            return values, None
        return values, nn.functional.softplus(outputs[..., self.n_targets :]) + _MIN_SD

    @torch.no_grad()
    @full_precision()
    def probe(self) -> Tensor:
        """Return outputs for fixed inputs, which expose edited code that takes the old weights."""
        # A GPU's convolutions round to TF32 by default.
        network = self if self.whitening.is_cpu else copy.deepcopy(self).cpu()
        outputs = network.estimate(_probe_inputs(len(self.inputs)).to(network.whitening))
        return torch.column_stack([output for output in outputs if output is not None])

    def gives(self, probe: Tensor) -> bool:
        """Tell whether the network still gives the outputs of an earlier `probe`."""
        return torch.allclose(self.probe(), probe, rtol=1e-3, atol=1e-3)


def _probe_inputs(n_inputs: int) -> Tensor:
    steps = torch.arange(8.0 * n_inputs).view(8, -1)
    return torch.sin(steps) * torch.linspace(0, 2, 8)[:, None]


@torch.no_grad()
def check_voxelwise(body: nn.Module, n_inputs: int) -> None:
    """Refuse a body that mixes voxels, since its maps would depend on the mask."""
    x = _probe_inputs(n_inputs)
    together, apart = body(x), torch.cat([body(rows) for rows in x.split(2)])
    if not torch.allclose(together, apart, rtol=1e-3, atol=1e-4, equal_nan=True):
        raise InputError(
            f"{type(body).__name__}'s output for a voxel depends on the other voxels, or on "
            "chance, even in eval mode. The first axis has the voxels: do not attend or normalise "
            "along it."
        )


def _dense(*sizes: int) -> nn.Module:
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ELU())]
    return nn.Sequential(*layers[:-1])


def _own_body(
    module_class: ModuleClass, n_inputs: int, n_outputs: int, options: dict[str, Any]
) -> nn.Module:
    arguments = "".join(f", {key}={value!r}" for key, value in options.items())
    call = f"{module_class.__name__}({n_inputs}, {n_outputs}{arguments})"
    with users_code(call):
        body = module_class(n_inputs, n_outputs, **options).eval()
    with users_code(f"{call} on a tensor of shape (3 voxels, {n_inputs})"), torch.no_grad():
        shape = getattr(body(torch.zeros(3, n_inputs)), "shape", None)
    if shape != (3, n_outputs) or not any(p.requires_grad for p in body.parameters()):
        raise InputError(
            f"{call} must have parameters, and map (n_voxels, {n_inputs}) to one tensor of shape "
            f"(n_voxels, {n_outputs})."
        )
    with users_code(f"{call} on another number of voxels"):
        check_voxelwise(body, n_inputs)
    return body
