"""Fit a study's targets, through a cache that is keyed by the data, the settings and the code."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from filelock import FileLock

from cestlearn.core import progress
from cestlearn.core.cautions import caution, collect_cautions
from cestlearn.core.code import code_hash
from cestlearn.core.errors import InputError, about
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.scan import ParameterMaps, Scan, Spectra
from cestlearn.core.status import Status, blank_failed, flag
from cestlearn.core.tensors import content_hash
from cestlearn.fitting.named_contrasts import named_contrasts, spelled_contrasts
from cestlearn.io.tensor_files import read_tensors, write_tensors
from cestlearn.physics.signal_model import SignalModel
from cestlearn.pipeline.conventional import ScanFit, correct_and_fit, method_of, normalise_scan
from cestlearn.pipeline.known import known_values
from cestlearn.pipeline.pool_choice import PoolChoice
from cestlearn.settings.experiments import Targets
from cestlearn.settings.fit_methods import MODEL_KINDS, OWN_MODEL, VOXELWISE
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
        table: SignalModel | None = None,
        cache_folder: Path | None = None,
        keeps_scans: bool = False,
    ):
        super().__init__(settings, table)
        self.cache_folder, self.keeps_scans = cache_folder, keeps_scans
        """With `keeps_scans`, subjects keep their scans, to be corrected or fitted again."""

    @property
    def names(self) -> tuple[str, ...]:
        """The targets: the model's fitted maps, the contrasts, and B0 if it is corrected."""
        shift = [B0_SHIFT] if self.settings.b0_correction else []
        return (*self.table.target_names, *self.contrasts, *shift)

    @property
    def contrasts(self) -> tuple[str, ...]:
        """The names of the contrasts that are targets too."""
        return target_contrasts(self.settings, self.table)

    def fit(self, scan: Scan, levels: list[Spectra]) -> FittedTargets:
        """Fit a scan or take its fit from the cache. Either way, its cautions are raised."""
        self.choose(scan, levels)
        _check_can_make_targets(self.table)
        # The key cannot see whether the code of a user's own method or model has changed.
        is_ours = str(self.settings.fit_method.fit).startswith("cestlearn.")
        is_ours &= self.table.kind != OWN_MODEL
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
            fit = fit_targets(ideal, normalise_scan(ideal, reading), uncorrected, self.table).maps
        values = blank_failed(torch.column_stack([fit.values, truth.b0_shift_ppm]), fit.status)
        return ParameterMaps((*fit.names, B0_SHIFT), values, fit.status)

    def _fit(self, scan: Scan, levels: list[Spectra]) -> FittedTargets:
        with collect_cautions(silent=True) as cautions:
            result = fit_targets(scan, levels, self.settings, self.table)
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
        known = known_values(scan, self.settings, self.table.needs).values()
        content += [torch.as_tensor(value) for value in known]
        described = [settings, powers, scan.grid.voxel_size, code_hash()]
        return content_hash([*content, *maps], described)[:32]


def fit_targets(
    scan: Scan, levels: list[Spectra], settings: FitSettings, model: SignalModel
) -> ScanFit:
    """Correct and fit a scan, and add the contrasts that are training targets to its maps."""
    result = correct_and_fit(scan, levels, settings, model)
    if not (names := target_contrasts(settings, model)):
        return result
    fit, maps, method = result.fit, result.maps, method_of(settings)
    z = result.corrected.spectra.z.to(fit.spectra)
    with about(f"{scan.series[0].source}, targets.contrasts"):
        values = named_contrasts(
            names, z, fit.offsets_ppm, fit.parameters, fit.table, method, scan.grid.mask
        ).cpu()
    status = flag(maps.status, values.isnan().any(dim=1), Status.POOR_FIT)
    values = blank_failed(torch.column_stack([maps.values, values]), status)
    return replace(result, maps=ParameterMaps((*maps.names, *names), values, status))


def target_contrasts(settings: FitSettings, model: SignalModel) -> tuple[str, ...]:
    """Return the names of the contrasts that `settings` makes targets, if they are for training."""
    return spelled_contrasts(settings.contrasts, model) if isinstance(settings, Targets) else ()


def _check_can_make_targets(model: SignalModel) -> None:
    if not model.parameters:
        raise InputError(
            "training needs pools, from which it makes its virtual lesions. To learn contrasts, "
            "keep targets.pools, and name them as in targets.contrasts=[ld_3.5ppm]."
        )
    if MODEL_KINDS[model.kind].fit_scan:
        raise InputError(f"a {model.title} fit cannot make training targets. Choose other pools.")


def ideal_scan(scan: Scan, truth: Truth, settings: FitSettings) -> tuple[Scan, FitSettings]:
    """Return the noise-free scan, and the settings that make its fit the truth for every method."""
    plain = {"b0_correction": False, "pca": None, "resample_ppm": None, "method": VOXELWISE.name}
    series = replace(truth.ideal, header=truth.ideal.header.over(scan.series[0].header))
    ideal = Scan(scan.subject, scan.grid, (series,), scan.fingerprints, t1_map_s=scan.t1_map_s)
    return ideal, settings.model_copy(update=plain)
