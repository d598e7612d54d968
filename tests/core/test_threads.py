"""Products and corrections round alike on any number of cores."""

import pytest
import torch
from torch.autograd import forward_ad

import cestlearn
from cestlearn.core.threads import by_batches, product, usable_cores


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


@pytest.mark.filterwarnings(
    "ignore:.*torch.jit:DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
def test_batches_lose_no_derivative_trace_or_precision():
    rows = torch.rand(50, 3, generator=torch.Generator().manual_seed(0))

    def squares(values):
        return by_batches(torch.square, 8, values)

    assert torch.func.jvp(squares, (rows,), (torch.ones_like(rows),))[1].equal(2 * rows)
    with forward_ad.dual_level():
        dual = squares(forward_ad.make_dual(rows, torch.ones_like(rows)))
        assert forward_ad.unpack_dual(dual).tangent.equal(2 * rows)
    assert torch.vmap(squares)(rows[None])[0].equal(rows**2)
    assert torch.jit.trace(squares, rows)(rows + 1).equal((rows + 1) ** 2)
    assert squares(rows.bfloat16()).equal(rows.bfloat16() ** 2)
