"""Simulated subjects: an anatomy, its fields and pools, and their scan."""

import statistics
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.header import Header
from cestlearn.core.precision import full_precision
from cestlearn.core.scan import Grid, Placement, Scan, Series
from cestlearn.core.tensors import content_hash
from cestlearn.core.threads import by_batches
from cestlearn.physics.bloch_mcconnell import Tissue, saturate
from cestlearn.simulation.anatomy import Anatomy, Mask, Shape, Slab, Volume
from cestlearn.simulation.noise import add_noise
from cestlearn.simulation.protocols import PROTOCOLS, Acquisition, Saturation
from cestlearn.simulation.tissues import (
    POOL_LESIONS,
    PROTON_DENSITIES,
    STROKE_AMIDE_LOSS,
    TISSUES,
    with_super_lorentzian_mt,
)

B0_SD_PPM = 0.15
B1_SD = 0.10
BETWEEN_SUBJECTS_SD = 0.04
WITHIN_SUBJECT_SD = 0.08
MIRRORS = {"stroke": "contralateral"} | {name: f"{name}_contralateral" for name in POOL_LESIONS}
"""The region that mirrors each lesion in the other hemisphere."""
REGIONS = dict(enumerate([*TISSUES, *(name for pair in MIRRORS.items() for name in pair)], 1))
LESION_PAIRS = (("tumour_ring", "white_matter"), *MIRRORS.items())
"""Each lesion, with the healthy region that its contrast is measured against."""
_POOL_LESION_SHARE = 0.01
_RAT_MAGNIFICATION = 10
_MIN_FRACTION = 0.01
_VOXELS_PER_BATCH = 2048


@dataclass(frozen=True, eq=False)
class Truth:
    """What a simulated subject really is."""

    ideal: Series
    """Its signal without noise and at zero B0 shift. Where several B1 levels allow a correction,
    it is at exactly the target B1."""
    b0_shift_ppm: Tensor


@full_precision()
def simulate_subject(
    name: str,
    generator: np.random.Generator,
    *,
    shape: Shape,
    noise: float,
    protocol: str | Acquisition = "human_7t",
    mt_shape: str = "lorentzian",
    tumour: bool = False,
    stroke_share: float = 0.0,
    pool_lesions: bool = False,
    target_b1_ut: float | None = None,
) -> tuple[Scan, Truth]:
    """Simulate one subject's scan of `shape` voxels, and return it with its truth.

    `noise` is the Rician noise's standard deviation as a share of the mean M0, and `stroke_share`
    the part of the mask that a stroke covers. With `pool_lesions`, the subject has each of
    `POOL_LESIONS` once. `mt_shape` is "lorentzian" or "super_lorentzian".
    """
    scanner = PROTOCOLS[protocol] if isinstance(protocol, str) else protocol
    if mt_shape == "super_lorentzian":
        tissues = {name: with_super_lorentzian_mt(one) for name, one in scanner.tissues.items()}
        scanner = replace(scanner, tissues=tissues)
    width, height, depth = scanner.field_of_view_mm
    scale = _RAT_MAGNIFICATION if scanner.rat else 1
    slab = Slab(shape, (scale * width, scale * height, scale * depth))
    anatomy = Anatomy(slab, scanner.rat, generator)
    if tumour:
        anatomy.add_tumour()
    lesions = {"stroke": anatomy.draw_stroke(stroke_share)} if stroke_share else {}
    if pool_lesions:
        drawn = anatomy.draw_lesions(len(POOL_LESIONS), _POOL_LESION_SHARE)
        lesions |= dict(zip(POOL_LESIONS, drawn, strict=True))
    mask = anatomy.mask

    def inside(volume: Volume) -> Tensor:
        return torch.from_numpy(volume[mask]).float()

    def field(scale_mm: float, sd: float) -> Tensor:
        values = slab.smooth_field(scale_mm, generator)
        return inside(sd * (values - values[mask].mean()) / values[mask].std())

    absent = np.zeros(shape)
    fractions = torch.stack([inside(anatomy.fractions.get(t, absent)) for t in TISSUES], dim=1)
    fractions = fractions.masked_fill(fractions < _MIN_FRACTION, 0)
    fractions /= fractions.sum(dim=1, keepdim=True)
    shift_ppm, relative_b1 = field(25, B0_SD_PPM), 1 + field(30, B1_SD)
    readout_b1 = 1 + 0.6 * (relative_b1 - 1) + field(30, 0.8 * B1_SD)
    pool_factors = {
        pool: (1 + BETWEEN_SUBJECTS_SD * generator.standard_normal())
        * (1 + field(8, WITHIN_SUBJECT_SD))
        for pool in TISSUES["white_matter"].pools
    }
    changes = POOL_LESIONS | {"stroke": ("amide", 1 - STROKE_AMIDE_LOSS)}
    for lesion, extent in lesions.items():
        pool, factor = changes[lesion]
        pool_factors[pool] *= 1 - (1 - factor) * inside(extent)
    densities = torch.tensor([PROTON_DENSITIES[tissue] for tissue in TISSUES])
    m0_by_tissue = 1000 * readout_b1[:, None] * fractions * densities

    def acquire(
        saturation: Saturation, b1_ut: float, relative: Tensor, shift: Tensor, sd: float
    ) -> Series:
        offsets_ppm = torch.tensor(saturation.offsets_ppm, dtype=torch.float64)
        detuning = offsets_ppm.float() - shift[:, None]
        local_ut = b1_ut * relative
        signal = _signal(scanner, saturation, m0_by_tissue, pool_factors, detuning, local_ut)
        noisy = add_noise(signal, float(sd * m0_by_tissue.sum(dim=1).mean()), "rician", generator)
        header = Header(frequency_mhz=scanner.frequency_mhz, simulated=True)
        return Series(f"simulated {name}", noisy, offsets_ppm, b1_ut, header=header)

    def measure(saturation: Saturation) -> tuple[Series, ...]:
        levels = saturation.levels_ut
        return tuple(acquire(saturation, b1, relative_b1, shift_ppm, noise) for b1 in levels)

    voxel_mm = slab.voxel_mm / scale
    affine = np.diag([*voxel_mm, 1])
    affine[:3, 3] = -voxel_mm * (np.array(shape) - 1) / 2
    grid, series = Grid(torch.from_numpy(mask), Placement(affine)), measure(scanner.cest)
    corrects_b1 = len(series) > 1
    rates = torch.tensor([1 / tissue.t1_s for tissue in scanner.tissues.values()])
    scan = Scan(
        name,
        grid,
        series,
        frozenset([content_hash([grid.to_volume(series[0].signal, fill=0)])]),
        b1_map=relative_b1 if corrects_b1 else None,
        b1_readout_map=readout_b1 if corrects_b1 else None,
        labels=_labels(fractions, lesions, mask),
        label_names=REGIONS,
        wassr=None if scanner.wassr is None else measure(scanner.wassr)[0],
        t1_map_s=m0_by_tissue.sum(dim=1) / (m0_by_tissue @ rates),
    )
    target_ut = statistics.mean(scanner.cest.levels_ut)
    if corrects_b1:
        target_ut, relative_b1 = target_b1_ut or target_ut, torch.ones_like(relative_b1)
    ideal = acquire(scanner.cest, target_ut, relative_b1, torch.zeros_like(shift_ppm), sd=0)
    return scan, Truth(ideal, shift_ppm)


def _labels(fractions: Tensor, lesions: dict[str, Volume], mask: Mask) -> Tensor:
    """Label each voxel by its main tissue, except in the lesions and their mirror images."""
    labels, numbers = fractions.argmax(dim=1) + 1, {name: n for n, name in REGIONS.items()}
    for name, extent in lesions.items():
        lesion = (extent > 0.5) & mask
        labels[torch.from_numpy(lesion[mask])] = numbers[name]
        labels[torch.from_numpy(lesion[::-1][mask])] = numbers[MIRRORS[name]]
    return labels


def _signal(
    scanner: Acquisition,
    saturation: Saturation,
    m0_by_tissue: Tensor,
    pool_factors: dict[str, Tensor],
    offsets_ppm: Tensor,
    b1_ut: Tensor,
) -> Tensor:
    """Add up the saturated signals of each voxel's tissues, which do not exchange."""

    def saturated(tissue: Tissue, voxels: Tensor) -> Tensor:
        pools = {
            name: replace(pool, fraction=pool.fraction * pool_factors[name][voxels, None])
            for name, pool in tissue.pools.items()
        }
        return saturate(
            Tissue(tissue.t1_s, tissue.t2_s, pools),
            offsets_ppm[voxels],
            saturation.rms_per_nominal_b1 * b1_ut[voxels, None],
            saturation.duration_s,
            scanner.frequency_mhz,
        )

    signal = torch.zeros_like(offsets_ppm)
    for m0, tissue in zip(m0_by_tissue.T, scanner.tissues.values(), strict=True):
        if len(voxels := m0.nonzero()[:, 0]):
            z = by_batches(partial(saturated, tissue), _VOXELS_PER_BATCH, voxels)
            signal.index_add_(0, voxels, m0[voxels, None] * z)
    return signal
