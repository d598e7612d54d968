"""Fits and corrections under a user's autocast and TF32, and on a mock of Apple's GPU."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import cestlearn
from cestlearn.core.precision import full_precision
from references.mock_device import DEVICE, mock_device
from references.scans import FRAME_OFFSETS, OFFSETS, random_spectra, raw_images

Z = torch.tensor(random_spectra((8, 6), noise=0.003), dtype=torch.float32)
aten = torch.ops.aten


class RoundedProducts(TorchDispatchMode):
    """Keeps 10 bits of each factor's mantissa where a GPU would, which this processor does not."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        def rounded(t):
            is_single = t.dtype == torch.float32
            return (t.view(torch.int32) & -(2**13)).view(t.dtype) if is_single else t

        is_product = operation.overloadpacket in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm)
        if is_product and torch.backends.cuda.matmul.fp32_precision == "tf32":
            args = tree_map_only(torch.Tensor, rounded, args)
        return operation(*args, **kwargs or {})


@contextmanager
def tf32():
    torch.set_float32_matmul_precision("high")
    try:
        with RoundedProducts():
            assert not (Z @ Z.mT).equal(full_precision()(torch.matmul)(Z, Z.mT))
            yield
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
        for backend in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            backend.fp32_precision = "none"


def fitted(z, **options):
    fit = cestlearn.fit_spectra(z, OFFSETS, **options)
    more = (fit.standard_errors["amide_amplitude"], cestlearn.mtr_rex(fit, "amide"))
    return torch.dstack([fit.parameters, fit.fitted, *more])


def gradient(z):
    z = z[0, :3].clone().requires_grad_()
    cestlearn.fit_spectra(z, OFFSETS)["amide_amplitude"].sum().backward()
    return z.grad


def scan_maps(_):
    scan = cestlearn.load_scan(raw_images((12, 12, 1)), FRAME_OFFSETS)
    maps = cestlearn.fit_scan(scan, resample_ppm=0.2)
    regions = maps.regions()[["estimate", "estimate_se"]].to_numpy()
    return torch.tensor(np.concatenate([maps["amide_amplitude"], regions], axis=None))


STEPS = {
    "estimate_b0": lambda z: cestlearn.estimate_b0(z, OFFSETS),
    "correct_b0": lambda z: cestlearn.correct_b0(z, OFFSETS, 0.13),
    "correct_b1": lambda z: cestlearn.correct_b1(torch.stack([z, z * z]), [1, 2], 1.1),
    "denoise_pca": lambda z: cestlearn.denoise_pca(z, 5),
    "mtr_asymmetry": lambda z: cestlearn.mtr_asymmetry(z, OFFSETS, 3.33),
    "difference": lambda z: cestlearn.lorentzian_difference(z, OFFSETS).at(3.33),
    "torch": lambda z: fitted(z[:1], backend="torch"),
    "kale": lambda z: fitted(z, method="kale"),
    "robust": lambda z: fitted(z, method="robust"),
    "gradient": gradient,
}


@pytest.mark.parametrize("step", [*STEPS.values(), scan_maps], ids=[*STEPS, "scan"])
def test_autocast_and_tf32_change_nothing(step):
    expected = step(Z)
    for setting in (torch.autocast("cpu", torch.bfloat16), tf32()):
        with setting:
            torch.testing.assert_close(step(Z), expected, atol=0, rtol=0, equal_nan=True)


def test_a_models_maps_and_probe_are_exact_but_its_training_is_not():
    network, x = cestlearn.Network(range(5), 2, cestlearn.Blueprint(hidden=(16,))), Z[0, :, :5]
    trained, predicted, probe = network(x), network.predict(x), network.probe()
    for setting in (torch.autocast("cpu", torch.bfloat16), tf32()):
        with setting:
            assert network.predict(x).equal(predicted) and network.probe().equal(probe)
            assert not network(x).equal(trained)


def test_tf32_comes_back_when_the_last_thread_has_left(monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    inside, first_has_left = Event(), Event()

    @full_precision()
    def outlast():
        inside.set()
        first_has_left.wait()
        return torch.backends.cuda.matmul.fp32_precision

    with ThreadPoolExecutor(1) as thread:
        with full_precision():
            seen = thread.submit(outlast)
            inside.wait()
        first_has_left.set()
    assert seen.result() == "ieee" and torch.backends.cuda.matmul.fp32_precision == "tf32"
    monkeypatch.undo()
    assert torch.backends.cuda.matmul.fp32_precision == "none"


@pytest.mark.parametrize("name", [name for name in STEPS if name != "torch"])
def test_no_step_needs_float64_or_eigenvectors_on_the_device(name):
    with mock_device(like_mps=True):
        found = STEPS[name](Z.to(DEVICE))
        assert found.device == DEVICE
        found = found.cpu()
    assert found.isclose(STEPS[name](Z), rtol=0.05, atol=0.003).float().mean() > 0.9


def test_rowlasso_refuses_apples_gpu():
    module = cestlearn.RowLassoModule(0.1)
    module.trainer = SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device("mps")))
    with pytest.raises(cestlearn.InputError, match="accelerator='cpu'"):
        module.setup("fit")
