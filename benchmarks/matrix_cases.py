"""The calls that `benchmarks.matrix` times. It runs each in a fresh process of this module."""

import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import cestlearn
from references.scipy_fit import lorentzians

SMALL = 100
LINES = {
    "water": (0.75, 1.4, 0.0),
    "mt": (0.14, 30, -2.0),
    "noe": (0.1, 3.5, -3.4),
    "amide": (0.04, 1.2, 3.5),
    "amine": (0.03, 1.4, 2.0),
    "choline": (0.02, 0.9, -1.6),
    "hydroxyl": (0.02, 0.8, 1.1),
}
"""Each pool's typical amplitude, width and centre. No preset has these."""


class Inputs:
    """Simulated spectra in an image, as NumPy's float64 or torch's float32, and their pools."""

    def __init__(self, n_voxels: int, n_offsets: int = 90, n_pools: int = 5, tensor: bool = False):
        random, lines = np.random.default_rng(n_offsets), dict(list(LINES.items())[:n_pools])
        wings = [8, 10, 20, 50]
        self.offsets = np.sort(np.r_[np.linspace(-6, 6, n_offsets - 8), wings, np.negative(wings)])
        typical = np.r_[0.99, np.ravel(list(lines.values()))]
        tissues = typical * random.uniform(0.85, 1.15, (200, len(typical)))
        tissues[:, 0], tissues[:, 1] = 0.99, random.uniform(0.65, 0.75, 200)
        clean = np.array([lorentzians(tissue, self.offsets) for tissue in tissues])
        side = int(n_voxels**0.5)
        z = clean[np.arange(side**2) * 200 // side**2].reshape(side, side, 1, -1)
        z = z + random.normal(0, 0.004, z.shape)
        self.z = torch.tensor(z, dtype=torch.float32) if tensor else z
        self.parameters = np.tile(typical, (side**2, 1))
        self.images = 1000 * np.concatenate([np.ones((side, side, 1, 1)), z], axis=-1)
        self.frames, self.n_voxels = np.r_[-300, self.offsets], side**2
        pools = {name: _pool(*line) for name, line in lines.items()}
        self.pools = {"baseline": {"start": 1, "min": 0.5, "max": 1.05}, "pools": pools}

    def fit(self, z=None, **options):
        return cestlearn.fit_spectra(
            self.z if z is None else z, self.offsets, self.pools, **options
        )

    def gradient(self):
        z = torch.as_tensor(self.z).clone().requires_grad_()
        self.fit(z)["noe_amplitude"].nansum().backward()

    @cached_property
    def fitted(self):
        return self.fit()

    def plof(self):
        known = {"b1_ut": 0.8, "t1_s": 1.5, "saturation_s": 2, "frequency_mhz": 300}
        return cestlearn.fit_spectra(self.z, self.offsets, "plof_brain", **known)

    def saturation(self):
        fractions = torch.linspace(0.001, 0.003, self.n_voxels)[:, None]
        tissue = cestlearn.Tissue(
            1.5, 0.05, {"amide": cestlearn.ExchangingPool(fractions, 50, 30, 3.5)}
        )
        return cestlearn.saturate(tissue, torch.tensor(self.offsets).float(), 1.0, 2.0, 300.0)

    def scan(self):
        return cestlearn.load_scan(self.images, self.frames, mask=np.ones(self.images.shape[:3]))

    def selection(self):
        rows = self.z.reshape(-1, len(self.offsets))
        return dict(cestlearn.selection_path(rows, rows[:, 10:14] ** 2))


class Subject:
    """A simulated subject with two B1 levels, in the folder that `benchmarks.matrix` has filled."""

    def __init__(self, folder: Path, size: str):
        self.table, self.results = folder / size / "subjects.csv", folder / f"{size}_maps/healthy_1"
        self.run, self._folder = folder / "model", folder

    @cached_property
    def scan(self):
        return next(cestlearn.load_scans(self.table))

    @cached_property
    def maps(self):
        return cestlearn.fit_scan(self.scan)

    @property
    def n_voxels(self):
        return self.scan.grid.n_voxels

    def out(self):
        return tempfile.mkdtemp(dir=self._folder)

    def draw(self, figure):
        getattr(cestlearn.plot, figure)(self.maps).savefig(f"{self.out()}/figure.pdf")


def _pool(amplitude: float, width: float, centre: float) -> dict:
    def within(start, lower, upper):
        return {"start": start, "min": lower, "max": upper}

    return {
        "amplitude": within(0.8 * amplitude, 0, min(1, 4 * amplitude)),
        "width": within(1.2 * width, width / 3, 3 * width),
        "center": within(centre, centre - 0.4, centre + 0.4),
    }


class Case(NamedTuple):
    name: str
    call: Callable[[Any], object]
    aim: float = 1
    """The time that it should stay within, in plain fits of as many voxels."""
    large: int | None = 100_000
    """The number of voxels of the large `Inputs`, or None for a `Subject`."""
    inputs: dict = {}  # noqa: RUF012
    given: str = "z"
    """What the call starts from. It is made before the clock starts."""


def _fit_of(**inputs) -> Case:
    """The aim grows with the size of J'J."""
    n_offsets, n_pools = inputs.get("n_offsets", 90), inputs.get("n_pools", 5)
    aim = max(1, n_offsets / 90 * ((1 + 3 * n_pools) / 16) ** 2)
    kind = "torch float32" if inputs.get("tensor") else "NumPy float64"
    name = f"fit_spectra, {n_offsets} offsets, {n_pools} pools, {kind}"
    return Case(name, Inputs.fit, aim, inputs=inputs)


def _of_subject(name: str, call: Callable[[Subject], object], aim: float, given: str) -> Case:
    return Case(f"{name}, two levels", call, aim, None, given=given)


CASES = (
    _fit_of(),
    _fit_of(tensor=True),
    _fit_of(n_offsets=30, n_pools=3),
    _fit_of(n_offsets=130, n_pools=7, tensor=True),
    Case("fit_spectra, torch back end", lambda x: x.fit(backend="torch"), 24, 5000),
    Case("fit_spectra with standard errors", lambda x: x.fit().standard_errors, 1.4),
    Case("fit_spectra, forward and backward", Inputs.gradient, 10, 5000, {"tensor": True}),
    Case("fit_spectra, kale", lambda x: x.fit(method="kale"), 1, 50_000),
    Case("fit_spectra, robust", lambda x: x.fit(method="robust"), 2.5, 50_000),
    Case("fit_spectra, kale_groupwise", lambda x: x.fit(method="kale_groupwise"), 1, 50_000),
    Case("fit_spectra, ideal", lambda x: x.fit(method="ideal"), 2.5, 50_000),
    Case("fit_spectra, PLOF", Inputs.plof, 10, 10_000),
    Case("mtr_rex and arex", lambda x: cestlearn.arex(x.fitted, "amide", 1.5), given="fitted"),
    Case("saturate", Inputs.saturation),
    Case("lorentzian_difference", lambda x: cestlearn.lorentzian_difference(x.z, x.offsets)),
    Case("mtr_asymmetry", lambda x: cestlearn.mtr_asymmetry(x.z, x.offsets)),
    Case("z_spectrum", lambda x: cestlearn.z_spectrum(x.parameters, x.offsets, x.pools)),
    Case("estimate_b0", lambda x: cestlearn.estimate_b0(x.z, x.offsets)),
    Case("correct_b0", lambda x: cestlearn.correct_b0(x.z, x.offsets, 0.13)),
    Case("correct_b1", lambda x: cestlearn.correct_b1(np.stack([x.z, x.z**2]), [1, 2], 1.1)),
    Case("denoise_pca", lambda x: cestlearn.denoise_pca(x.z, 10)),
    Case("selection_path", Inputs.selection),
    Case("load_scan", Inputs.scan),
    Case("load_scan and fit_scan", lambda x: cestlearn.fit_scan(x.scan(), pools=x.pools), 3),
    _of_subject("load_scans", lambda x: next(cestlearn.load_scans(x.table)), 2, "table"),
    _of_subject("fit_scan", lambda x: cestlearn.fit_scan(x.scan), 3, "scan"),
    _of_subject("predict_scan", lambda x: cestlearn.predict_scan(x.run, x.scan), 1, "scan"),
    _of_subject("Maps.save", lambda x: x.maps.save(x.out()), 3, "maps"),
    _of_subject("Maps.regions", lambda x: x.maps.regions(), 1, "maps"),
    _of_subject("load_maps", lambda x: cestlearn.load_maps(x.results), 1, "results"),
    *(
        _of_subject(f"plot.{name} as PDF", lambda x, name=name: x.draw(name), 2, "maps")
        for name in cestlearn.plot.__all__
    ),
)


def measure(case: Case, scale: float, folder: Path) -> dict[str, float]:
    """Time a small and then a large input twice each. The very first call loads what it needs."""
    seconds = {}
    for size, n_voxels in (("small", SMALL), ("large", max(SMALL, scale * (case.large or 0)))):
        inputs = Inputs(n_voxels, **case.inputs) if case.large else Subject(folder, size)
        getattr(inputs, case.given)
        for turn in ("first", "later"):
            start = time.perf_counter()
            case.call(inputs)
            seconds[f"{size} {turn}"] = time.perf_counter() - start
    return seconds | {"voxels": inputs.n_voxels}


if __name__ == "__main__":
    warnings.simplefilter("ignore", cestlearn.CestWarning)
    number, scale, folder = sys.argv[1:]
    print(json.dumps(measure(CASES[int(number)], float(scale), Path(folder))))
