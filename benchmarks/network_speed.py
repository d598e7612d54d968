"""One deepCEST fold on 300,000 simulated voxels, with its early stopping, refit and calibration.

Run `python -m benchmarks.network_speed` from the repository's root, on an otherwise idle machine.
"""

import tempfile
import time

from cestlearn.cli.composition import compose_jobs
from cestlearn.core.scan import headline_names
from cestlearn.evaluation.metrics import score, standardised_error, whole_mask
from cestlearn.experiments.folds import held_out_comparisons, make_folds
from cestlearn.experiments.learning import train_models
from cestlearn.experiments.study import load_study
from cestlearn.settings.experiments import Train
from cestlearn.settings.learners import Linear

COHORT = ["data.n_healthy=11", "data.n_tumour=0", "data.shape=[66,80,10]"]


def main() -> None:
    """Print the time and the held-out error of the linear model and of deepCEST."""
    with tempfile.TemporaryDirectory() as folder:
        ((_, settings, _),) = compose_jobs(
            "train", Train, [*COHORT, "model=deepcest", f"out={folder}"]
        )
        study = load_study(settings)
        fold = make_folds(study, settings)[0]
        print(f"{fold.moments.count:,} training voxels")
        for label, model in ({"linear": Linear()} | settings.models).items():
            started = time.perf_counter()
            trained = train_models(fold, {label: model}, settings, study.card)[label]
            seconds = time.perf_counter() - started
            (held_out,) = held_out_comparisons([(fold, {label: trained.model})])
            names = headline_names(study.card.target_names)
            error = standardised_error(whole_mask(list(score(held_out))), names)
            print(f"{label}: {seconds:.1f} s, and a held-out standardised error of {error:.3f}")


if __name__ == "__main__":
    main()
