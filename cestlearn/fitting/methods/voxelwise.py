"""The conventional fit: each voxel on its own, from the model's starts."""

from cestlearn.fitting.task import Estimate, FitTask


def fit_voxelwise(task: FitTask) -> Estimate:
    """Fit each spectrum within the bounds of the signal model."""
    return Estimate(task.fitter.free(task.z, task.on_progress, task.known))
