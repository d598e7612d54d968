"""Subjects ready for training or scoring: uncorrected inputs beside fitted targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from cestlearn.core import progress
from cestlearn.core.disk import DiskMaps, DiskStore, DiskTensor
from cestlearn.core.errors import about
from cestlearn.core.header import Header
from cestlearn.core.protocol import Input, Protocol
from cestlearn.core.scan import B0_SHIFT, Grid, ParameterMaps, Scan, Spectra
from cestlearn.core.schedule import SeriesPlan
from cestlearn.core.status import Status
from cestlearn.core.tensors import content_hash
from cestlearn.evaluation.quality import Quality
from cestlearn.experiments.cache import FittedTargets, cached
from cestlearn.experiments.lesion_copies import (
    MAX_COPIES,
    MIN_COPIES,
    Copies,
    lesion_maker,
    one_pool_lesions,
    random_lesions,
)
from cestlearn.experiments.simulate import Recipe, recipes, truth_maps
from cestlearn.io.scans import SubjectFiles
from cestlearn.io.subjects import read_subjects
from cestlearn.physics.pools import PoolTable
from cestlearn.pipeline.conventional import correct_and_fit, normalise_scan
from cestlearn.pipeline.loading import load_scan
from cestlearn.pipeline.quality import assess, quality_cautions
from cestlearn.preprocessing.consistency import scan_cautions
from cestlearn.preprocessing.normalisation import plan_of
from cestlearn.settings.data_sources import Data, MatrixData, SimulatedData
from cestlearn.settings.experiments import Experiment
from cestlearn.settings.scans import FitSettings, Reading
from cestlearn.simulation.subjects import Truth
from cestlearn.training.virtual_lesions import LesionMaker

Member = Recipe | SubjectFiles


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    role: str
    fingerprint: str
    grid: Grid
    regions: dict[str, Tensor]
    protocol: Protocol
    inputs: Tensor | DiskTensor
    """(n_voxels, n_inputs), normalised but uncorrected."""
    input_status: Tensor
    references: dict[str, ParameterMaps]
    steps: list[str]
    cautions: list[str]
    plans: tuple[SeriesPlan, ...] = ()
    scan: tuple[Scan, list[Spectra]] | None = None
    """The scan and its normalised levels, where they are needed again."""
    quality: Quality | None = None
    header: Header = field(default_factory=Header)
    lesion_maker: LesionMaker | None = None
    """None for matrices, and for a table that has no pool but water."""

    @property
    def x(self) -> Tensor:
        return self.inputs.load() if isinstance(self.inputs, DiskTensor) else self.inputs

    def stored(self, maps: ParameterMaps) -> ParameterMaps:
        """On disk beside the inputs, if those are."""
        return DiskMaps(maps, self.inputs.store) if isinstance(self.inputs, DiskTensor) else maps

    @property
    def targets(self) -> ParameterMaps:
        return self.references["fit"]

    @property
    def usable(self) -> Tensor:
        """The voxels that have both inputs and targets."""
        return self.targets.usable & (self.input_status == Status.OK)

    def pairs(self, among: Tensor | bool = True) -> tuple[Tensor, Tensor]:
        """The inputs and targets of the usable voxels."""
        voxels = self.usable & among
        return self.x[voxels], self.targets.values[voxels]

    @cached_property
    def lesions(self) -> Copies:
        """Virtual lesions for linear models and for calibration."""
        return self._random_lesions(MIN_COPIES)

    @cached_property
    def network_lesions(self) -> Copies:
        count = min(int(self.usable.sum()), MAX_COPIES)
        return self._random_lesions(count) if count > MIN_COPIES else self.lesions

    @cached_property
    def probes(self) -> list[Copies]:
        """For each pool, copies in which it alone has changed. They measure sensitivity."""
        assert self.lesion_maker and isinstance(self.inputs, DiskTensor)
        x, y = self.x, self.targets.values
        return one_pool_lesions(self.lesion_maker, x, y, self.usable, self.inputs.store)

    def _random_lesions(self, count: int) -> Copies:
        assert self.lesion_maker and isinstance(self.inputs, DiskTensor)
        x, y = self.x, self.targets.values
        return random_lesions(self.lesion_maker, x, y, self.usable, count, self.inputs.store)


def members(data: Data) -> list[Member]:
    assert not isinstance(data, MatrixData)
    return list(
        recipes(data)
        if isinstance(data, SimulatedData)
        else read_subjects(data.table, progress.say)
    )


def reading_of(data: Data) -> Reading:
    assert not isinstance(data, MatrixData)
    return data if isinstance(data, Reading) else Reading(normalisation=data.normalisation)


def target_names(targets: FitSettings, table: PoolTable) -> tuple[str, ...]:
    return (*table.free_names, *[B0_SHIFT] * targets.b0_correction)


def prepare(
    cohort: Sequence[Member],
    experiment: Experiment,
    reading: Reading,
    targets: FitSettings,
    table: PoolTable,
    protocol: Protocol | None = None,
    keep_scans: bool = False,
) -> Iterator[Subject]:
    """Without a `protocol`, the first subject's holds for all."""
    names = target_names(targets, table)
    owner, store = "the run", DiskStore(experiment.out)
    for member in progress.each(cohort, "Fitting targets", "subject"):
        scan, truth = acquire(member, experiment, reading, targets)
        levels = normalise_scan(scan, reading)
        if protocol is None:
            protocol, owner = Protocol.of(scan, levels), f"subject '{scan.subject}'"
        with about(f"{scan.series[0].source}: subject '{scan.subject}' differs from {owner}"):
            x, input_status = protocol.input_matrix(scan, levels, range(len(protocol.inputs)))
        cautions = scan_cautions(scan, reading.m0_frames)
        if scan.b1_map is not None and Input("b1_map") not in protocol.inputs:
            scan = replace(scan, b1_map=None)  # Or its references would differ from the targets.
            cautions.append("Its B1 map is ignored, because the training subjects have none.")
        fitted = _fit_targets(scan, levels, experiment, targets, table)
        quality = assess(scan, levels, reading.m0_frames, fitted.maps, table)
        cautions += quality_cautions(quality)
        references = {"fit": fitted.maps.select(names)}
        if truth is not None:
            references["truth"] = truth_maps(scan, truth, reading, targets, table).select(names)
        maker = lesion_maker(protocol, targets, table)
        yield Subject(
            name=scan.subject,
            role=member.role,
            fingerprint=scan.fingerprint,
            grid=scan.grid,
            regions=scan.regions,
            protocol=protocol,
            inputs=store.put(x),
            input_status=input_status,
            references={key: DiskMaps(maps, store) for key, maps in references.items()},
            steps=[*scan.provenance.steps, *fitted.steps],
            cautions=[f"{scan.subject}: {caution}" for caution in cautions + fitted.cautions],
            plans=tuple(
                plan_of(
                    s.offsets_ppm,
                    s.b1_ut,
                    reading.normalisation,
                    reading.m0_frames,
                    s.m0 is not None,
                )
                for s in scan.series
            ),
            scan=(scan, levels) if keep_scans else None,
            quality=quality,
            header=scan.series[0].header,
            lesion_maker=maker if maker.pools else None,
        )


def acquire(
    member: Member, experiment: Experiment, reading: Reading, targets: FitSettings
) -> tuple[Scan, Truth | None]:
    if isinstance(member, SubjectFiles):
        return load_scan(member, reading, identify=True), None
    assert isinstance(experiment.data, SimulatedData)
    return member.simulate(experiment.data, experiment.seed, targets.b1_ut)


def _fit_targets(
    scan: Scan,
    levels: list[Spectra],
    experiment: Experiment,
    targets: FitSettings,
    table: PoolTable,
) -> FittedTargets:
    def compute() -> FittedTargets:
        result = correct_and_fit(scan, levels, targets, table)
        return FittedTargets(result.with_residual, list(result.corrected.steps), result.cautions)

    content = [tensor for level in levels for tensor in (level.z, level.offsets_ppm, level.status)]
    content += [] if scan.wassr is None else [scan.wassr.signal, scan.wassr.offsets_ppm]
    maps = [scan.grid.mask, scan.b1_map, *(series.b0_map_ppm for series in scan.series)]
    settings = targets.model_dump() | {"pools": table.to_dict()}
    described = [settings, [level.b1_ut for level in levels], scan.grid.voxel_size]
    key = content_hash([*content, *maps], described)
    fitted, reused = cached(experiment.cache, key, compute)
    origin = "from the cache" if reused else "fitted"
    progress.say(f"  {scan.subject}: {scan.grid.n_voxels} voxels {origin}")
    return fitted
