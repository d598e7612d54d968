"""Any model as one ONNX file, from uncorrected inputs to maps in their own units."""

import copy
import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from cestlearn import __version__
from cestlearn.core.errors import CestlearnError
from cestlearn.models.base import Assessment, Model
from cestlearn.models.card import ModelCard

OPSET = 18


class _Outputs(nn.Module):
    def __init__(self, model: Model):
        super().__init__()
        self.model = copy.deepcopy(model).float()  # Many runtimes have no float64.

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return the targets, with their SD and the outlier score if the model is calibrated."""
        return tuple(self.model.forward_with_trust(x)) if self.model.trust else (self.model(x),)


def write_onnx(path: Path, model: Model, card: ModelCard) -> None:
    """Write a model as a float32 graph of `x` (n_voxels, n_inputs), with its inputs described."""
    import onnx

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists what torchvision would add.
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(
                _Outputs(model).eval(),
                (torch.zeros(3, len(model.inputs)),),
                input_names=["x"],
                output_names=Assessment._fields if model.trust else Assessment._fields[:1],
                dynamic_shapes=({0: torch.export.Dim("n_voxels")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise CestlearnError(f"torch cannot export this module to ONNX: {cause}") from error
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this computer.
    described = {
        "inputs": [asdict(entry) for entry in card.protocol.at(model.inputs)],
        "targets": card.target_names,
        "left_out": [name for name in card.target_names if name in model.left_out_maps],
        "normalisation": card.normalisation,
        "cestlearn_version": __version__,
    }
    onnx.helper.set_model_props(proto, {"cestlearn": json.dumps(described)})
    onnx.save(proto, path)
