"""A user's own signal model, from an object, a class or a file that the user names."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cestlearn.core.errors import InputError, about, suggest, users_code
from cestlearn.io.user_modules import load_class
from cestlearn.physics.parameters import Parameter, check_ranges
from cestlearn.physics.signal_model import SignalModel
from cestlearn.settings.fit_methods import KNOWN_VALUES

_OUR_MAPS = (
    r"status|residual|r_squared|clusters|labels|b0_shift|b1_map|outlier.*|(ld|mtr_asym)_.*"
    r"|.*_(se|sd|mtr_rex|arex|spectra)"
)


def load_own_model(given: Any) -> SignalModel:
    """Return the checked model of an instance, a class, or "FILE.py:Class"."""
    if not isinstance(given, SignalModel | type):
        given = load_class(str(given), SignalModel, "SignalModel")
    if isinstance(given, type):
        if not issubclass(given, SignalModel):
            raise InputError(f"`pools` is the class {given.__name__}. Derive it from SignalModel.")
        with users_code(given.__name__):
            given = given()
    with about(f"the model {given.title}"):
        _check(given)
    return given


def check_same_model(given: SignalModel, stored: SignalModel) -> None:
    """Refuse a user's model that is not the one which a file describes."""
    new, old = (model.to_dict() | {"probe": None} for model in (given, stored))
    if new != old or not np.allclose(given.probe(), stored.probe(), atol=1e-6):
        raise InputError(
            f"`pools` is not the model {stored.title} that made the training targets. Use it as it "
            "was then."
        )


def _check(model: SignalModel) -> None:
    parameters = model.parameters
    entries = list(parameters.items()) if isinstance(parameters, Mapping) else []
    if not entries or not all(isinstance(n, str) and isinstance(p, Parameter) for n, p in entries):
        raise InputError('set parameters = {"name": Parameter(start, lower, upper), ...}.')
    for name in parameters:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,59}", name):
            raise InputError(f"{name!r} cannot name a file. Use letters, digits and underscores.")
        if re.fullmatch(_OUR_MAPS, name.lower()):
            raise InputError(f"cestlearn writes maps with names like {name}. Rename the parameter.")
    if isinstance(model.needs, str):
        raise InputError(f'needs must be a list of names, as in needs = ["{model.needs}"].')
    for name in model.needs:
        if name not in KNOWN_VALUES:
            raise InputError(
                f"'{name}' is not a value that a scan can supply. {suggest(name, KNOWN_VALUES)}"
            )
        if name in model.free_names:
            raise InputError(f"{name} is both fitted and among its needs. Keep one.")
    staged = [name for stage in model.stages for name in stage.parameters]
    for name in (*model.strengths.values(), *staged):
        if name not in parameters:
            raise InputError(f"there is no parameter '{name}'. {suggest(name, parameters)}")
    for name in model.free_names if model.stages else ():
        if staged.count(name) != 1:
            raise InputError(f"{name} is in {staged.count(name)} stages. Put it in one.")
    for stage in model.stages:
        check_ranges("a stage's exclude_ppm", stage.exclude_ppm)
    model.check()
