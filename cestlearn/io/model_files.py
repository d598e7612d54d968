"""Model files: safetensors with a JSON card in the header. Nothing is unpickled."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cestlearn import __version__
from cestlearn.core.errors import InputError, about
from cestlearn.core.map_names import unit_of
from cestlearn.core.paths import user_path
from cestlearn.core.protocol import Conditions, Input, Protocol
from cestlearn.core.schedule import Frame, Schedule, SeriesPlan
from cestlearn.io.pool_files import stored_model
from cestlearn.io.tensor_files import read_tensors, write_tensors
from cestlearn.io.text import require_file
from cestlearn.io.user_modules import load_module_class
from cestlearn.models.base import Model
from cestlearn.models.card import ModelCard
from cestlearn.models.linear import LinearProjection
from cestlearn.models.network import Blueprint, ModuleClass, Network
from cestlearn.models.sensitivity import Sensitivity
from cestlearn.models.trust import Disease, Domain, Trust

FORMAT_VERSION = 6
MODEL = "model.safetensors"
MODELS = "models"
"""The folder in which a comparison leaves its models."""
_PROBE = "probe"


def save_model(path: str | Path, model: Model, card: ModelCard | None = None) -> None:
    """Write a model's weights and its card as one file, for `load_model` and the commands."""
    if (card := card or model.card) is None:
        raise InputError(
            "the model has no card, which is the record of its inputs and targets. Train it with "
            "`train` or on a StudyDataModule."
        )
    fields = asdict(replace(card, pools=None)) | {
        "pools": card.pools and card.pools.to_dict(),
        "schedule": card.recorded_schedule and card.recorded_schedule.to_dict(),
        "format_version": FORMAT_VERSION,
        "cestlearn_version": __version__,
        "architecture": "linear_projection",
        "retained_inputs": model.inputs,
        "target_units": [
            card.pools
            and (card.pools.unit(name) if name in card.pools.map_names else unit_of(name))
            for name in card.target_names
        ],
        "sensitivity": model.sensitivity and asdict(model.sensitivity),
    }
    state = model.state_dict()
    if isinstance(model, Network):
        fields |= {"architecture": "network", "network": asdict(model.blueprint)}
        if model.blueprint.class_name:
            state[_PROBE] = model.probe()
    write_tensors(user_path(path), state, fields)


def model_path(path: Path) -> Path:
    """Return the path of a model file, given that file or its run folder."""
    several = sorted(path.glob(f"{MODELS}/*.safetensors"))
    if several and not (path / MODEL).exists():
        raise InputError(f"{path} has several models. Name one, such as {several[0]}.")
    return path / MODEL if path.is_dir() else path


def read_model(path: Path, module: str | ModuleClass | None = None) -> tuple[Model, ModelCard]:
    """Read a model for use: the targets that it leaves out come back as NaN."""
    model, card = read_whole_model(path, module)
    left_out = torch.tensor([name in model.left_out_maps for name in card.target_names])
    model.target_mean[left_out] = model.target_scale[left_out] = torch.nan
    if model.trust:
        model.trust.scale[left_out] = torch.nan
    return model, card


def read_whole_model(
    path: Path, module: str | ModuleClass | None = None
) -> tuple[Model, ModelCard]:
    """Read a model file or a run folder for scoring. A user's own network needs its `module`."""
    path = model_path(path)
    require_file(path)

    def needs_checksum(fields: dict[str, Any]) -> bool:
        if (version := fields["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path}: the model has format {version}, and this cestlearn reads up to "
                f"{FORMAT_VERSION}. Upgrade cestlearn."
            )
        return bool(version >= 3)

    try:
        tensors, stored = read_tensors(path, needs_checksum)
        fields = _migrated(stored)
        card = _card(fields)
        with about(path):
            model = _build(fields, tensors, module)
        model.card = card
        if known := fields["sensitivity"]:
            left_out = tuple(known["left_out"])
            model.sensitivity = Sensitivity(known["shares"], known["leaks"], left_out)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path}: this is not a cestlearn model, or it is damaged. Use the model.safetensors "
            "of a run folder."
        ) from error
    return model, card


def _migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Bring a card up to date. Format 2 added the schedule, 4 the sensitivity, 5 the conditions.

    Format 6 allows any signal model as the pools, and holds Lorentzians as before.
    """
    fields: dict[str, Any] = {"schedule": None, "sensitivity": None, "conditions": {}} | stored
    if stored["format_version"] < 5:  # These have each training subject's name, with its hash.
        subjects = dict(stored["training_subjects"])
        fields["n_training_subjects"] = len(subjects)
        fields["training_fingerprints"] = sorted(set(subjects.values()))
    return fields


def _card(fields: dict[str, Any]) -> ModelCard:
    protocol = Protocol(tuple(Input(**entry) for entry in fields["protocol"]["inputs"]))
    schedule = fields["schedule"] and Schedule.from_dict(fields["schedule"])
    if protocol.levels and not schedule:
        schedule = _assumed_schedule(protocol, fields["normalisation"], bool(fields["m0_frames"]))
    return ModelCard(
        name=fields["name"],
        protocol=protocol,
        normalisation=fields["normalisation"],
        m0_frames=tuple(fields["m0_frames"]),
        target_names=tuple(fields["target_names"]),
        pools=fields["pools"] and stored_model(fields["pools"]),
        target_settings=fields["target_settings"],
        n_training_subjects=fields["n_training_subjects"],
        training_fingerprints=tuple(fields["training_fingerprints"]),
        simulated=fields["simulated"],
        schedule=schedule,
        conditions=Conditions(**fields["conditions"]),
    )


def _assumed_schedule(protocol: Protocol, normalisation: str, numbers_m0: bool) -> Schedule:
    """Make a schedule for format 1, which has none: ascending offsets without M0 frames."""

    def frame(offset_ppm: float) -> Frame:
        is_baseline = normalisation == "baseline" and 95 <= abs(offset_ppm) <= 105
        return Frame(offset_ppm, is_m0=False, normalises=is_baseline)

    levels = protocol.levels.items()
    series = tuple(SeriesPlan(b1, tuple(map(frame, offsets.values()))) for b1, offsets in levels)
    assumptions = [
        "This model file does not record the order of its frames, so the offsets ascend. Train it "
        "again to get the order of acquisition."
    ]
    if numbers_m0:
        assumptions.append(
            "This model finds its M0 frames by their numbers, so give `m0_frames` when you predict."
        )
    return Schedule(series, assumptions=tuple(assumptions))


def _build(
    fields: dict[str, Any], tensors: dict[str, Tensor], module: str | ModuleClass | None
) -> Model:
    inputs, n_targets = fields["retained_inputs"], len(fields["target_names"])
    blueprint = Blueprint(**fields["network"]) if fields["architecture"] == "network" else None
    own = blueprint and blueprint.class_name
    if own and module is None:
        raise InputError(
            f"the model needs your class {own}, and model files hold no code. Name it as "
            f"FILE.py:{own}, with `module`."
        )
    if module is not None and not own:
        raise InputError("this is a built-in model, so it takes no module. Leave that out.")
    module_class = load_module_class(module) if isinstance(module, str) else module
    model: Model = (
        Network(inputs, n_targets, blueprint, module_class)
        if blueprint
        else LinearProjection(inputs, n_targets)
    )
    if (centres := tensors.get("trust.domain.centres")) is not None:
        model.trust = Trust(Domain(len(centres), len(inputs)), n_targets)
        if (centres := tensors.get("trust.disease.healthy.centres")) is not None:
            model.trust.disease = Disease(Domain(*centres.shape), n_targets)
    if not (own and isinstance(model, Network)):
        model.load_state_dict(tensors)
        return model
    probe = tensors.pop(_PROBE)
    changed = f"the class is not the {own} that was trained. Use the file as it was then."
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(changed) from error
    if not model.gives(probe):
        raise InputError(changed)
    return model


def load_model(path: str | Path, module: str | ModuleClass | None = None) -> Model:
    """Open a model file or a run folder. The model's `card` describes its inputs and targets.

    Your own network needs its `module`: the class, or "FILE.py:Class".
    """
    return read_model(user_path(path), module)[0]
