"""What `train` and the data module do is what their arguments say, or they refuse."""

import copy

import pytest
import yaml
from lightning import Trainer

import cestlearn
from cestlearn import InputError
from cestlearn.experiments.api import train_settings

pytestmark = [
    pytest.mark.filterwarnings("ignore::cestlearn.CestWarning"),
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
    pytest.mark.filterwarnings("ignore:.*LeafSpec"),
]


def test_the_models_of_a_comparison_are_amended_as_by_the_command(run):
    changes = {"exchange": {"n_inputs": 20}, "deepcest": {"pathology": 0}, "mlp": None}
    settings = train_settings(None, None, {"analysis": {"name": "compare", "models": changes}})
    overrides = ("exchange.n_inputs=20", "deepcest.pathology=0", "mlp=null")
    printed = run(
        "train", "analysis=compare", "--cfg", "job", *[f"analysis.models.{o}" for o in overrides]
    )
    assert settings.model_dump(mode="json")["analysis"] == yaml.safe_load(printed)["analysis"]
    with pytest.raises(InputError, match="mine"):
        train_settings(None, None, {"analysis": {"name": "compare", "models": {"mine": {}}}})


def test_a_subclass_of_a_learner_is_not_taken_for_its_parent():
    class Mine(cestlearn.LEARNERS["linear"]):
        pass

    for model in (Mine, Mine()):
        with pytest.raises(InputError, match="Mine is not in"):
            cestlearn.train(model=model)


def test_a_run_never_gives_the_results_of_the_run_that_replaced_it(cohort, without_figures):
    options = {"split": "none", "out": "run", "overwrite": True, "pathology": 0}
    first = cestlearn.train(cohort / "subjects.csv", "linear", **options)
    second = cestlearn.train(cohort / "subjects.csv", "exchange", n_inputs=5, **options)
    assert len(second.model.inputs) == 5
    for result in ("model", "metrics"):
        with pytest.raises(InputError, match="replaced"):
            getattr(first, result)


def test_a_model_keeps_its_history_through_calibration_and_further_training(
    cohort, trained, short_epochs
):
    def fit(module, data):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        Trainer(max_epochs=1, precision="bf16-mixed", enable_model_summary=False, **quiet).fit(
            module, data
        )
        return module.model

    def simulated(**data):
        data = {"n_healthy": 2, "n_tumour": 0, "shape": (12, 14, 1)} | data
        return cestlearn.StudyDataModule(data=data, seed=5, pathology=0, b0_shifts=0)

    data = cestlearn.StudyDataModule(cohort / "subjects.csv", pathology=0, b0_shifts=0)
    model = fit(cestlearn.NetworkModule(hidden=(4,)), data)
    with pytest.raises(InputError, match="trained on this data module"):
        data.calibrate(cestlearn.load_model(trained))

    more = simulated()
    card = more.calibrate(fit(cestlearn.NetworkModule(copy.deepcopy(model)), more)).card
    assert card.n_training_subjects == 5 and card.simulated
    assert set(model.card.training_fingerprints) < set(card.training_fingerprints)
    with pytest.raises(InputError, match="differ from these in their normalisation"):
        fit(cestlearn.NetworkModule(model), simulated(normalisation="baseline"))
