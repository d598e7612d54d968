"""Model files: safetensors with a JSON card in the header. Nothing is unpickled."""

import json
from dataclasses import asdict
from pathlib import Path

import safetensors
import safetensors.torch

from cestlearn import __version__
from cestlearn.core.errors import InputError
from cestlearn.core.protocol import Input, Protocol
from cestlearn.core.scan import unit_of
from cestlearn.core.schedule import Schedule
from cestlearn.io.text import require_file
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.physics.pools import PoolTable

FORMAT_VERSION = 2
MODEL = "model.safetensors"
_CARD_KEY = "cestlearn"


def save_model(path: Path, model: LinearProjection, card: ModelCard) -> None:
    fields = asdict(card) | {
        "format_version": FORMAT_VERSION,
        "cestlearn_version": __version__,
        "architecture": "linear_projection",
        "retained_inputs": model.inputs,
        "target_units": [unit_of(name) if card.pools else None for name in card.target_names],
    }
    tensors = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    # `save_file` would make the file readable by its owner alone.
    path.write_bytes(safetensors.torch.save(tensors, {_CARD_KEY: json.dumps(fields)}))


def read_model(path: Path) -> tuple[LinearProjection, ModelCard]:
    """From a model file or its run folder."""
    path = path / MODEL if path.is_dir() else path
    require_file(path)
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            fields = json.loads(file.metadata()[_CARD_KEY])
        if fields["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path}: the model has format {fields['format_version']}, and this cestlearn "
                f"reads up to {FORMAT_VERSION}. Upgrade cestlearn."
            )
        schedule = fields["schedule"] if fields["format_version"] > 1 else None
        card = ModelCard(
            name=fields["name"],
            protocol=Protocol(tuple(Input(**entry) for entry in fields["protocol"]["inputs"])),
            normalisation=fields["normalisation"],
            m0_frames=tuple(fields["m0_frames"]),
            target_names=tuple(fields["target_names"]),
            pools=fields["pools"] and PoolTable.from_dict(fields["pools"]),
            target_settings=fields["target_settings"],
            training_subjects=fields["training_subjects"],
            simulated=fields["simulated"],
            schedule=schedule and Schedule.from_dict(schedule),
        )
        model = LinearProjection(fields["retained_inputs"], len(card.target_names), card)
        model.load_state_dict(safetensors.torch.load(path.read_bytes()))
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path}: this is not a cestlearn model, or it is damaged. Use the model.safetensors "
            "of a run folder."
        ) from error
    return model, card
