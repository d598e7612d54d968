"""One deepCEST fold on 300,000 simulated voxels, with its early stopping, refit and calibration.

Run `python -m benchmarks.network_speed` from the repository's root, on an otherwise idle machine.
"""

import tempfile
import time

from cestlearn.core.map_names import headline_names
from cestlearn.evaluation.metrics import score
from cestlearn.evaluation.summaries import score_table, summarise_scores
from cestlearn.experiments.api import train_settings
from cestlearn.experiments.folds import held_out_comparisons, make_folds
from cestlearn.experiments.learning import train_models
from cestlearn.experiments.study import study_of
from cestlearn.settings.learners import Linear

COHORT = {"n_healthy": 11, "n_tumour": 0, "shape": (66, 80, 10)}


def main() -> None:
    """Print the time and the held-out error of the linear model and of deepCEST."""
    with tempfile.TemporaryDirectory() as folder:
        settings = train_settings(None, "deepcest", {"data": COHORT, "out": folder})
        study = study_of(settings)
        fold = make_folds(study, settings.split)[0]
        print(f"{fold.moments.count:,} training voxels")
        for label, model in ({"linear": Linear()} | settings.models).items():
            started = time.perf_counter()
            trained = train_models(study, fold, {label: model}, settings.trainer)[label]
            seconds = time.perf_counter() - started
            (held_out,) = held_out_comparisons([(fold, {label: trained.model})])
            names = headline_names(study.card.target_names)
            error = summarise_scores(score_table(score(held_out), names), ["model"])["error"].item()
            print(f"{label}: {seconds:.1f} s, and a held-out standardised error of {error:.3f}")


if __name__ == "__main__":
    main()
