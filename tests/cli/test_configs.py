import subprocess
import sys
from pathlib import Path

import pytest

from cestlearn.cli.experiments import config_folder
from cestlearn.settings.data_sources import SimulatedData
from cestlearn.settings.scans import FitSettings
from tests.helpers import settings

CHOICES = sorted(f"{path.parent.name}={path.stem}" for path in config_folder().glob("*/*.yaml"))


@pytest.fixture(scope="module")
def defaults():
    return settings("out=x")


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_builds_and_has_an_effect(choice, defaults):
    required = {"data=study": ["data.table=t.csv"], "data=matrices": ["data.file=d.mat"]}
    required["model=custom"] = ["model.module=a.py:A"]
    chosen = settings(choice, "out=x", *required.get(choice, []))
    is_default = choice.replace("=", ": ") in (config_folder() / "train.yaml").read_text()
    assert (chosen == defaults) == is_default


def test_configs_and_commands_share_their_defaults():
    assert (
        settings("targets=plain").targets.model_dump(exclude={"contrasts"})
        == FitSettings().model_dump()
    )
    assert settings().data == SimulatedData()


@pytest.mark.parametrize(
    "path", ["a b/x=1,2.csv", "Müller/(1).csv", "2024_01_05", "it's", "C:\\d\\"]
)
def test_paths_stay_as_typed(path):
    job = settings("data=study", f"data.table={path}", f"out={path}")
    assert job.out == job.data.table == Path(path)


def test_runs_started_together_get_their_own_folders():
    assert len({settings().out for _ in range(3)}) > 1


def test_own_experiments_come_from_a_config_dir():
    Path("my configs/experiment").mkdir(parents=True)
    Path("my configs/experiment/mine.yaml").write_text("# @package _global_\nmodel: {n_inputs: 7}")
    assert settings("experiment=mine", own_configs=Path("my configs")).model.n_inputs == 7


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.n_input=3", "no config key 'model.n_input'. Did you mean 'n_inputs'?"),
        ("+model.alhpa=3", "no config key 'model.alhpa'"),
        ("+bogus=3", "no config key 'bogus'"),
        ("n_inputs=3", "Did you mean 'model.n_inputs'?"),
        ("model=rowlaso", "Did you mean 'rowlasso'?"),
        ("modle=linear", "Did you mean 'model'?"),
        ("experiment=none_such", "no experiment 'none_such'"),
        ("data.table=t.csv", "needs data=study"),
        ("model=linear model.n_inputs=3", "needs model=rowlasso"),
        ("data=study", "data.table is not set"),
        ("model.n_inputs=0", "model.n_inputs is 0"),
        ("model.n_inputs=3 model.relative_lambda=0.1", "not both"),
        ("model.relative_lambda=0,1", "decimal with a point"),
        ("targets.pca=most", "'median' or 'off'"),
        ("data.shape=[900,900,900]", "at most"),
        ("data.shape=[9,9", "brackets"),
        ("linear", "KEY=VALUE"),
    ],
)
def test_mistakes_are_named(refusal, overrides, message):
    assert message in refusal("train", *overrides.split())


@pytest.mark.parametrize("arguments", ["--help", "fit --help", "train model.alhpa=3"])
def test_help_and_config_errors_do_not_wait_for_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "cestlearn", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == ("=" in arguments)
    assert "cestlearn.cli.main" in result.stderr
    assert "torch" not in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(("script", "key"), [("train.py", "targets.pools"), ("evaluate.py", "run")])
def test_the_scripts_pass_on_their_arguments(script, key):
    command = [sys.executable, config_folder().parent / script, f"{key}=my file", "--cfg"]
    assert ": my file\n" in subprocess.check_output(command, text=True)
