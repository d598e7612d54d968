"""The steps in which a signal model is fitted. Most models have one."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cestlearn.physics.parameters import Ranges, Stage
from cestlearn.physics.signal_model import SignalModel


class Step(NamedTuple):
    """A stage, set up for one list of offsets."""

    names: tuple[str, ...]
    """The parameters that it fits."""
    columns: list[int]
    """Their places in a parameter array."""
    units: list[float]
    """What the solver counts them in: 1, or a power of 2 for those with a very short range."""
    used: Tensor
    """The offsets that it fits them to."""
    absent: tuple[str, ...]
    """The pools of later stages."""


def outside(offsets_ppm: Tensor, ranges: Ranges) -> Tensor:
    """Mark the offsets that lie in none of the closed `ranges`."""
    used = torch.ones_like(offsets_ppm, dtype=torch.bool)
    for low, high in ranges:
        used &= (offsets_ppm < low) | (offsets_ppm > high)
    return used


def steps_of(model: SignalModel, offsets_ppm: Tensor) -> list[Step]:
    """Return the steps that have something to fit, in their order."""
    stages, steps = model.stages or (Stage(model.free_names),), []
    for index, stage in enumerate(stages):
        later = {name for other in stages[index + 1 :] for name in other.parameters}
        absent = tuple(pool for pool, name in model.strengths.items() if name in later)
        if names := tuple(name for name in model.free_names if name in stage.parameters):
            columns = [model.columns.index(name) for name in names]
            spans = (model.parameters[name].upper - model.parameters[name].lower for name in names)
            units = [min(1.0, 2.0 ** math.ceil(math.log2(16 * span))) for span in spans]
            used = outside(offsets_ppm, stage.exclude_ppm)
            steps.append(Step(names, columns, units, used, absent))
    return steps
