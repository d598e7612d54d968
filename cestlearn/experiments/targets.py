"""Fit a study's targets, through a cache that is keyed by the data, the settings and the code."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock

import cestlearn
from cestlearn.core import progress
from cestlearn.core.cautions import caution, collect_cautions
from cestlearn.core.scan import B0_SHIFT, ParameterMaps, Scan, Spectra
from cestlearn.core.status import blank_failed
from cestlearn.core.tensors import content_hash
from cestlearn.io.tensor_files import read_tensors, write_tensors
from cestlearn.physics.pools import PoolTable
from cestlearn.pipeline.conventional import correct_and_fit, normalise_scan
from cestlearn.pipeline.pool_choice import PoolChoice
from cestlearn.settings.fit_methods import VOXELWISE
from cestlearn.settings.scans import FitSettings, Reading
from cestlearn.simulation.subjects import Truth


@dataclass(frozen=True, eq=False)
class FittedTargets:
    """A subject's fitted maps, followed by the residual, and what the fit had to say."""

    maps: ParameterMaps
    steps: list[str]
    cautions: list[str]


class TargetFitter(PoolChoice):
    """The corrections and the fit that make the targets of every subject."""

    def __init__(
        self,
        settings: FitSettings,
        table: PoolTable | None = None,
        cache_folder: Path | None = None,
        keeps_scans: bool = False,
    ):
        super().__init__(settings, table)
        self.cache_folder, self.keeps_scans = cache_folder, keeps_scans
        """With `keeps_scans`, subjects keep their scans, to be corrected or fitted again."""

    @property
    def names(self) -> tuple[str, ...]:
        """The targets: the table's free parameters, and the B0 shift if it is corrected."""
        return (*self.table.free_names, *([B0_SHIFT] if self.settings.b0_correction else []))

    def fit(self, scan: Scan, levels: list[Spectra]) -> FittedTargets:
        """Fit a scan or take its fit from the cache. Either way, its cautions are raised."""
        self.choose(scan, levels)
        # The key cannot see whether the code of a user's own method has changed.
        is_ours = str(self.settings.fit_method.fit).startswith("cestlearn.")
        if self.cache_folder is None or not is_ours:
            fitted, reused = self._fit(scan, levels), False
        else:
            fitted, reused = self._fit_once(self.cache_folder, scan, levels)
        origin = "from the cache" if reused else "fitted"
        progress.say(f"  {scan.subject}: {scan.grid.n_voxels} voxels {origin}")
        for text in fitted.cautions:
            caution(text)
        return fitted

    def truth(self, scan: Scan, truth: Truth, reading: Reading) -> ParameterMaps:
        """Return the fit of a simulated scan's noise-free spectra, and its true B0 shift."""
        ideal, uncorrected = ideal_scan(scan, truth, self.settings)
        with collect_cautions(silent=True):
            fit = correct_and_fit(
                ideal, normalise_scan(ideal, reading), uncorrected, self.table
            ).maps
        values = blank_failed(torch.column_stack([fit.values, truth.b0_shift_ppm]), fit.status)
        return ParameterMaps((*fit.names, B0_SHIFT), values, fit.status)

    def _fit(self, scan: Scan, levels: list[Spectra]) -> FittedTargets:
        with collect_cautions(silent=True) as cautions:
            result = correct_and_fit(scan, levels, self.settings, self.table)
        texts = [one.text for one in cautions]
        return FittedTargets(result.with_residual, list(result.corrected.steps), texts)

    def _fit_once(
        self, folder: Path, scan: Scan, levels: list[Spectra]
    ) -> tuple[FittedTargets, bool]:
        """Return the cache's entry, and whether it was there. Parallel jobs wait for each other."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self._key(scan, levels)}.safetensors"
        with FileLock(path.with_suffix(".lock")):
            with suppress(FileNotFoundError, ValueError):  # The entry is missing or damaged.
                tensors, text = read_tensors(path)
                maps = ParameterMaps(tuple(text["names"]), tensors["values"], tensors["status"])
                return FittedTargets(maps, text["steps"], text["cautions"]), True
            fitted = self._fit(scan, levels)
            maps = fitted.maps
            text = {"names": maps.names, "steps": fitted.steps, "cautions": fitted.cautions}
            write_tensors(path, {"values": maps.values, "status": maps.status}, text)
        return fitted, False

    def _key(self, scan: Scan, levels: list[Spectra]) -> str:
        content = [t for level in levels for t in (level.z, level.offsets_ppm, level.status)]
        content += [] if scan.wassr is None else [scan.wassr.signal, scan.wassr.offsets_ppm]
        maps = [scan.grid.mask, scan.b1_map, *(series.b0_map_ppm for series in scan.series)]
        settings = self.settings.model_dump() | {"pools": self.table.to_dict()}
        powers = [[series.b1_ut, series.header.peak_b1_ut] for series in scan.series]
        described = [settings, powers, scan.grid.voxel_size, code_hash()]
        return content_hash([*content, *maps], described)[:32]


def ideal_scan(scan: Scan, truth: Truth, settings: FitSettings) -> tuple[Scan, FitSettings]:
    """Return the noise-free scan, and the settings that make its fit the truth for every method."""
    plain = {"b0_correction": False, "pca": None, "resample_ppm": None, "method": VOXELWISE.name}
    ideal = Scan(scan.subject, scan.grid, (truth.ideal,), scan.fingerprints)
    return ideal, settings.model_copy(update=plain)


@cache
def code_hash() -> str:
    """Hash every source file, so that no fix leaves old targets in use, wherever it was made."""
    files = sorted(Path(cestlearn.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
