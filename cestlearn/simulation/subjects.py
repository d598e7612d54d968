"""Simulated 7 T subjects, scanned with the protocol of the linear CEST paper."""

import statistics
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.scan import Grid, Placement, Scan, Series
from cestlearn.core.tensors import content_hash
from cestlearn.physics.bloch_mcconnell import Tissue, saturate
from cestlearn.simulation.anatomy import Shape, make_anatomy, smooth_field, voxel_size_mm
from cestlearn.simulation.tissues import PROTON_DENSITIES, TISSUES

FREQUENCY_MHZ = 298.0
SATURATION_S = 2.99
B1_LEVELS_UT = (0.72, 1.0)
RMS_PER_NOMINAL_B1 = 0.95
"""The train of 120 Gaussian pulses is treated as a continuous wave of the same mean power."""
OFFSETS_PPM = (
    -300, -100, -50, -20, -12, -9, -7.25, -6.25, -5.5, -4.7, -4, -3.3, -2.7, -2, -1.7, -1.5, -1.1,
    -0.9, -0.6, -0.4, 0, 0.4, 0.6, 0.95, 1.1, 1.25, 1.4, 1.55, 1.7, 1.85, 2, 2.15, 2.3, 2.45, 2.6,
    2.75, 2.9, 3.05, 3.2, 3.35, 3.5, 3.65, 3.8, 3.95, 4.1, 4.25, 4.4, 4.7, 5.25, 6.25, 8, 12, 20,
    50, 100, -300,
)  # fmt: skip

B0_SD_PPM = 0.15
B1_SD = 0.10
BETWEEN_SUBJECTS_SD = 0.04
WITHIN_SUBJECT_SD = 0.08
_MIN_FRACTION = 0.01
_VOXELS_PER_BATCH = 2048


@dataclass(frozen=True, eq=False)
class Truth:
    """What a simulated subject really is."""

    ideal: Series
    """Its signal without noise, at zero B0 shift and exactly the target B1."""
    b0_shift_ppm: Tensor


def simulate_subject(
    name: str,
    generator: np.random.Generator,
    *,
    shape: Shape,
    noise: float,
    tumour: bool = False,
    target_b1_ut: float | None = None,
) -> tuple[Scan, Truth]:
    """One subject. `noise` is the Rician noise's standard deviation as a share of the mean M0."""
    mask, volume_fractions = make_anatomy(shape, tumour, generator)

    def field(scale_mm: float, sd: float) -> Tensor:
        values = smooth_field(shape, scale_mm, generator)[mask]
        return torch.from_numpy(sd * (values - values.mean()) / values.std()).float()

    fractions = torch.stack(
        [torch.from_numpy(volume_fractions.get(t, np.zeros(shape))[mask]) for t in TISSUES], dim=1
    ).float()
    fractions = fractions.masked_fill(fractions < _MIN_FRACTION, 0)
    fractions /= fractions.sum(dim=1, keepdim=True)
    shift_ppm, b1_map = field(25, B0_SD_PPM), 1 + field(30, B1_SD)
    b1_readout_map = 1 + 0.6 * (b1_map - 1) + field(30, 0.8 * B1_SD)
    pool_factors = {
        pool: (1 + BETWEEN_SUBJECTS_SD * generator.standard_normal())
        * (1 + field(8, WITHIN_SUBJECT_SD))
        for pool in TISSUES["white_matter"].pools
    }
    densities = torch.tensor([PROTON_DENSITIES[tissue] for tissue in TISSUES])
    m0_by_tissue = 1000 * b1_readout_map[:, None] * fractions * densities
    offsets_ppm = torch.tensor(OFFSETS_PPM, dtype=torch.float64)

    def acquire(b1_ut: float, relative_b1: Tensor, shift: Tensor) -> Series:
        detuning = offsets_ppm.float() - shift[:, None]
        signal = _signal(m0_by_tissue, pool_factors, detuning, b1_ut * relative_b1)
        return Series(f"simulated {name}", signal, offsets_ppm, b1_ut)

    def add_noise(series: Series) -> Series:
        sd = noise * m0_by_tissue.sum(dim=1).mean()
        real, imaginary = sd * torch.from_numpy(
            generator.standard_normal((2, *series.signal.shape), dtype=np.float32)
        )
        return replace(series, signal=torch.hypot(series.signal + real, imaginary))

    affine = np.diag([*voxel_size_mm(shape), 1])
    affine[:3, 3] = -voxel_size_mm(shape) * (np.array(shape) - 1) / 2
    series = tuple(add_noise(acquire(level, b1_map, shift_ppm)) for level in B1_LEVELS_UT)
    grid = Grid(torch.from_numpy(mask), Placement(affine))
    scan = Scan(
        name,
        grid,
        series,
        content_hash([grid.to_volume(series[0].signal, fill=0)]),
        b1_map=b1_map,
        b1_readout_map=b1_readout_map,
        labels=fractions.argmax(dim=1) + 1,
        label_names=dict(enumerate(TISSUES, 1)),
    )
    target = target_b1_ut or statistics.mean(B1_LEVELS_UT)
    ideal = acquire(target, torch.ones_like(b1_map), torch.zeros_like(shift_ppm))
    return scan, Truth(ideal, shift_ppm)


def _signal(
    m0_by_tissue: Tensor, pool_factors: dict[str, Tensor], offsets_ppm: Tensor, b1_ut: Tensor
) -> Tensor:
    """Tissues in one voxel do not exchange, so their signals add."""
    signal = torch.zeros_like(offsets_ppm)
    for m0, tissue in zip(m0_by_tissue.T, TISSUES.values(), strict=True):
        for voxels in m0.nonzero()[:, 0].split(_VOXELS_PER_BATCH):
            pools = {
                name: replace(pool, fraction=pool.fraction * pool_factors[name][voxels, None])
                for name, pool in tissue.pools.items()
            }
            signal[voxels] += m0[voxels, None] * saturate(
                Tissue(tissue.t1_s, tissue.t2_s, pools),
                offsets_ppm[voxels],
                RMS_PER_NOMINAL_B1 * b1_ut[voxels, None],
                SATURATION_S,
                FREQUENCY_MHZ,
            )
    return signal
