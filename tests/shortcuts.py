"""Ways to make a run cheaper in the parts that a test is not about.

Each takes a `pytest.MonkeyPatch`. Tests use the fixtures of the same names in conftest.py.
"""

import copy
import functools
import hashlib
import io
import pkgutil
from contextlib import contextmanager

import cloudpickle
import pytest
import torch

_PURE_STEPS = (
    "cestlearn.simulation.subjects._signal",
    "cestlearn.training.virtual_lesions.LesionMaker.copies",
    "cestlearn.selection.continuation.solve",
    "cestlearn.experiments.learning.fit_domain",
)
_RESULTS = {}


@contextmanager
def taking(*shortcuts):
    """Take shortcuts in a fixture that outlives a test, and so cannot use their fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        for shortcut in shortcuts:
            shortcut(patch)
        yield patch


def without_figures(patch):
    """Write no reports. The tests of the reports leave them in."""
    patch.setattr("cestlearn.experiments.scoring.write_experiment_report", lambda *_: None)
    for name in ("methods", "clustering", "path", "undersampling", "compare"):
        patch.setattr(f"cestlearn.analyses.{name}.run.write_{name}_report", lambda *_: None)
    patch.setattr("cestlearn.experiments.gather.write_runs_report", lambda *_: None)
    patch.setattr("cestlearn.pipeline.map_folders.scan_report", lambda _: lambda path: None)


def short_epochs(patch):
    """For tests in which it does not matter how well a network learns."""
    patch.setattr("cestlearn.training.network_module._MIN_STEPS_PER_EPOCH", 5)


def few_steps(patch):
    """Hand rowLASSO's steps over early to the path, which selects the same inputs.

    The `trained` run and the tests of the steps take them to the end.
    """
    patch.setattr("cestlearn.training.rowlasso.PATIENCE", 100)


def small_samples(patch):
    """For tests in which it does not matter how well lesions are kept, or intervals hold."""
    patch.setattr("cestlearn.experiments.cohort.MIN_COPIES", 768)
    patch.setattr("cestlearn.experiments.lesion_copies._PROBED_VOXELS", 48)
    patch.setattr("cestlearn.experiments.learning._DOMAIN_VOXELS", 900)
    patch.setattr("cestlearn.experiments.learning._CALIBRATION_VOXELS", 900)
    few_timed_voxels(patch)


def few_timed_voxels(patch):
    """Disturb and time the models of a comparison on few voxels."""
    patch.setattr("cestlearn.analyses.compare.robustness.N_VOXELS", 100)
    patch.setattr("cestlearn.analyses.compare.run._TIMED_VOXELS", 1000)


def remembered(patch):
    """Compute the costly steps that depend on their arguments alone once for each input.

    Every byte of the arguments is in the key, so data that leak into a step still change its
    result. Tests of these steps, and of whether a run is reproducible, must do without.
    """
    for name in _PURE_STEPS:
        patch.setattr(name, _once(name, pkgutil.resolve_name(name)))


class _ByContent(cloudpickle.Pickler):
    """Pickles a tensor as its values. Its own pickle names its address in memory."""

    def persistent_id(self, value):
        if isinstance(value, torch.Tensor):
            return str(value.dtype), tuple(value.shape), value.numpy().tobytes()
        return None


def _once(name, step):
    @functools.wraps(step)
    def remembering(*arguments):
        arguments = [list(one) if hasattr(one, "__next__") else one for one in arguments]
        _ByContent(content := io.BytesIO()).dump(arguments)
        key = name, hashlib.sha256(content.getbuffer()).digest()
        if key not in _RESULTS:
            _RESULTS[key] = step(*arguments)
        return copy.deepcopy(_RESULTS[key])

    return remembering
