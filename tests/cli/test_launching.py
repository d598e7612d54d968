"""What a launched job finds, and how a full device is reported."""

import os
from pathlib import Path

import pytest
import torch
from submitit.core.utils import UncompletedJobError

from cestlearn.cli import launching
from cestlearn.core.errors import CestlearnError

FIT = ("fit", "--table", "table.csv", "--out", "maps", "--launcher")


def test_a_local_job_has_the_users_folder_and_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    overrides = ["hydra/launcher=submitit_local", "hydra.job.chdir=true"]
    tasks = [lambda: (Path.cwd(), os.environ["CUDA_VISIBLE_DEVICES"])]
    assert launching.launch("train", overrides, Path("out"), tasks) == [(Path.cwd(), "2,3")]


@pytest.mark.parametrize(
    ("users", "n_gpus", "submitits", "expected"),
    [(None, None, "", None), (None, 1, "0", "0"), ("2,3", 1, "0", "2"), ("", None, "", "")],
)
def test_a_local_job_gets_no_gpu_that_is_not_the_users(
    monkeypatch, users, n_gpus, submitits, expected
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", submitits)
    launching._share_this_computer(1, users, n_gpus)
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["submitit_slrum"], "Did you mean 'submitit_slurm'"),
        (["submitit_slurm", "partiton=a,b"], "Did you mean 'partition'"),
        (["submitit_slurm", "mem_gb=lots"], "--launcher cannot take"),
        (["submitit_slurm", "cpu"], "KEY=VALUE"),
    ],
)
def test_a_launchers_settings_are_checked_first(refusal, words, message):
    assert message in refusal(*FIT, *words)


def test_a_jobs_time_limit_ends_in_a_message():
    def time_out():
        raise UncompletedJobError("Job not requeued because: timed-out too many times.")

    with pytest.raises(CestlearnError, match=r"timed-out.*to finish the rest"):
        launching.launch("train", [], Path("out"), [time_out])


def fill_gpu(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")


@pytest.mark.parametrize(
    ("step", "message"),
    [(fill_gpu, "GPU has run out of memory"), (lambda _: torch.empty(2**58), "fit in memory")],
)
def test_a_full_device_ends_in_a_message(refusal, monkeypatch, step, message):
    monkeypatch.setattr("cestlearn.pipeline.fit.fit_job", step)
    assert message in refusal(*FIT[:-1])
