"""A cohort's tensors wait on disk."""

import gc

import torch

from cestlearn.cli.composition import compose_jobs
from cestlearn.core.disk import DiskStore
from cestlearn.experiments.study import study_of
from cestlearn.settings.experiments import Train


def test_tensors_come_back_as_they_were_put(tmp_path):
    random = torch.Generator().manual_seed(0)
    tensors = [
        torch.randn(1001, 7, generator=random),
        torch.empty(0, 3),
        torch.randn(5, 300, generator=random, dtype=torch.float64).T,
        torch.arange(3, dtype=torch.uint8),
    ]
    store = DiskStore(tmp_path / "not" / "made yet")
    stored = [store.put(tensor) for tensor in tensors]
    longer = store.extend(stored[-1], tensors[-1] + 3)
    for entry, tensor in zip(stored, tensors, strict=True):
        torch.testing.assert_close(entry.load(), tensor, rtol=0, atol=0)
    assert longer.load().tolist() == [0, 1, 2, 3, 4, 5]
    assert not list(tmp_path.iterdir())


def test_a_loaded_tensor_outlives_its_file(tmp_path):
    loaded = DiskStore(tmp_path).put(torch.arange(5000.0)).load()
    gc.collect()
    assert loaded.sum() == 4999 * 5000 / 2


def test_a_study_holds_no_spectra_or_targets_in_memory():
    def tensor_bytes():
        gc.collect()
        dense = (t for t in gc.get_objects() if type(t) is torch.Tensor and not t.is_sparse)
        storages = (tensor.untyped_storage() for tensor in dense)
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    overrides = ["data.n_healthy=3", "data.shape=[32,40,4]", "cache=null", "out=run"]
    ((_, settings, _),) = compose_jobs("train", Train, overrides)
    before = tensor_bytes()
    subjects = study_of(settings).subjects
    held = tensor_bytes() - before
    assert held < 0.1 * sum(
        subject.x.nbytes + subject.targets.values.nbytes for subject in subjects
    )
