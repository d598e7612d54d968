"""What tests of several packages share."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import torch
from matplotlib.image import imread

from cestlearn import load_model
from cestlearn.cli.composition import compose_jobs
from cestlearn.settings.experiments import Train
from references.scans import (
    raw_images,
    save,
    save_offsets,
    write_rows,
)


def figures(report):
    """The page's images by caption, after checking that it needs nothing else."""
    page = Path(report).read_text(encoding="utf-8")
    assert not re.search(r'https?:|<script|<link|src="(?!data:)', page)
    found = re.findall(r'alt="([^"]*)" src="data:image/png;base64,([^"]+)"', page)
    return {caption: imread(io.BytesIO(base64.b64decode(png))) for caption, png in found}


TRAIN = ("train", "data=study", "data.table=subjects.csv")


def write_study(roles):
    save_offsets("offsets.txt")
    rows = []
    for seed, (name, role) in enumerate(roles.items()):
        images = save(f"{seed}.nii", raw_images((24, 16, 2), seed=10 * seed))
        rows.append({"subject": name, "images": images, "offsets": "offsets.txt", "role": role})
    return write_rows(Path("subjects.csv"), rows)


def same_weights(first, second, module=None):
    a, b = load_model(first, module), load_model(second, module)
    pairs = zip(a.state_dict().values(), b.state_dict().values(), strict=True)
    return a.inputs == b.inputs and all(torch.equal(*pair) for pair in pairs)


def write_matrices(x, y):
    np.save("x.npy", x)
    np.save("y.npy", y)
    np.save("s.npy", np.arange(len(x)) % 3)
    return ("train", "data=matrices", "data.x=x.npy", "data.y=y.npy", "data.subjects=s.npy")


def settings(*overrides, **options):
    (job,) = compose_jobs("train", Train, overrides, **options)
    return job.settings


OWN = """
from dataclasses import dataclass
import torch
from torch import nn

@dataclass
class Sizes:
    width: int

class Tied(nn.Module):
    def __init__(self, n_inputs, n_outputs, width=4):
        super().__init__()
        self.register_buffer('unsaved', torch.rand(n_inputs), persistent=False)
        shared = nn.Linear(Sizes(width).width, width)
        self.layers = nn.Sequential(
            nn.Linear(n_inputs, width), nn.BatchNorm1d(width), shared, nn.Dropout(0.2), nn.Tanh(),
            shared, nn.Linear(width, n_outputs),
        )

    def forward(self, x):
        return self.layers(x) + self.unsaved[0]
"""
