import warnings

import pytest
from lightning import Trainer


@pytest.fixture
def new_trainer():
    """Make a user's Trainer, which has Lightning's defaults but for the device."""
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch.
    warnings.filterwarnings("ignore", "GPU available but not used")
    warnings.filterwarnings("ignore", ".* does not have many workers")
    warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")
    return lambda **options: Trainer(**{"accelerator": "cpu", "devices": 1} | options)
