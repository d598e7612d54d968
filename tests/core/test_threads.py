"""Products and corrections round alike on any number of cores."""

import pytest
import torch

import cestlearn
from cestlearn.core.threads import product, usable_cores


@pytest.fixture
def on_threads():
    def run(count, step):
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            result = step()
            assert torch.get_num_threads() == count
            return result
        finally:
            torch.set_num_threads(before)

    return run


def test_the_number_of_threads_changes_no_bit(on_threads):
    z = torch.rand(4096 + 3001, 41, generator=torch.Generator().manual_seed(0))
    for step in (
        lambda: cestlearn.correct_b0(z, torch.linspace(-5, 5, 41), z[:, 0] - 0.5),
        lambda: product(z, z[:41]),
    ):
        assert on_threads(1, step).equal(on_threads(7, step))
    torch.testing.assert_close(step(), z @ z[:41])
    assert product(z[0], z[:41]).shape == (41,) and product(z[:0], z[:41]).shape == (0, 41)


def test_a_job_keeps_to_the_cores_that_slurm_has_granted(on_threads, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    assert on_threads(4, usable_cores) == 1
