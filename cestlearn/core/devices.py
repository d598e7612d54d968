"""How many voxels to work on at once, and where."""

import torch

_SHARE_OF_FREE_MEMORY = 0.25
_MOST_VOXELS = 2**19
"""More would gain nothing, and batched solvers count in 32 bits."""


def batch_size(device: torch.device, on_cpu: int, bytes_per_voxel: int) -> int:
    """Return how many voxels to work on at once: `on_cpu`, or what suits a GPU's free memory."""
    if device.type == "cpu":
        return on_cpu
    return min(max(int(spare_bytes(device) / bytes_per_voxel), 1), _MOST_VOXELS)


def spare_bytes(device: torch.device) -> float:
    """Return how many bytes of a GPU's memory one step may take."""
    if device.type != "cuda":
        return 2**30
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return _SHARE_OF_FREE_MEMORY * (torch.cuda.mem_get_info(device)[0] + cached)


def exact_device(device: torch.device) -> torch.device:
    """Return where a step runs that needs float64 or eigenvectors. Apple's MPS has neither."""
    return device if device.type == "cuda" else torch.device("cpu")
