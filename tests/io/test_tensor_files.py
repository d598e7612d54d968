"""Checksummed tensor files."""

from pathlib import Path

import pytest
import torch

from cestlearn.io.tensor_files import read_tensors, write_tensors

PATH = Path("folder/a.safetensors")
WEIGHT = torch.arange(6.0, requires_grad=True).reshape(2, 3)
TENSORS = {"a": WEIGHT, "tied": WEIGHT.T, "none": torch.empty(0, 3), "flag": torch.tensor(True)}


def test_tensors_and_metadata_come_back_with_the_permissions_of_any_file():
    write_tensors(PATH, TENSORS, ["µ", {"n": 1}])
    tensors, metadata = read_tensors(PATH)
    torch.testing.assert_close(tensors, TENSORS, rtol=0, atol=0)
    Path("other").touch()
    assert metadata == ["µ", {"n": 1}] and PATH.stat().st_mode == Path("other").stat().st_mode


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"healthy", b"wealthy"),
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[:-1],
        lambda data: b"",
    ],
)
def test_damage_is_noticed(damage):
    write_tensors(PATH, TENSORS, "healthy")
    PATH.write_bytes(damage(PATH.read_bytes()))
    with pytest.raises(ValueError, match=PATH.name):
        read_tensors(PATH)


def test_a_full_disk_leaves_the_earlier_file_alone(monkeypatch):
    def write_part(path, data):
        path.write_text("part")
        raise OSError("no space")

    write_tensors(PATH, TENSORS, "earlier")
    monkeypatch.setattr(Path, "write_bytes", write_part)
    with pytest.raises(OSError, match="no space"):
        write_tensors(PATH, TENSORS, "later")
    assert read_tensors(PATH)[1] == "earlier" and list(PATH.parent.iterdir()) == [PATH]
