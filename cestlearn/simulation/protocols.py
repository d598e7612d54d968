"""The scans that the simulator can run. Pulse trains count as continuous wave of equal power."""

from dataclasses import dataclass

from cestlearn.physics.bloch_mcconnell import Tissue
from cestlearn.simulation.anatomy import Triple
from cestlearn.simulation.tissues import TISSUES, TISSUES_3T


@dataclass(frozen=True)
class Saturation:
    """The saturation of one series: its offsets, nominal B1 levels and duration."""

    offsets_ppm: tuple[float, ...]
    """The offsets in the order of acquisition, with the M0 frames."""
    levels_ut: tuple[float, ...]
    duration_s: float
    rms_per_nominal_b1: float = 1.0


@dataclass(frozen=True)
class Acquisition:
    """A scanner, the tissues at its field strength, and the series that it runs."""

    frequency_mhz: float
    tissues: dict[str, Tissue]
    field_of_view_mm: Triple
    cest: Saturation
    wassr: Saturation | None = None
    rat: bool = False
    frame_s: float | None = None
    """The mean time of a frame, where it is published."""


_LINEAR_CEST_PPM = (
    -300, -100, -50, -20, -12, -9, -7.25, -6.25, -5.5, -4.7, -4, -3.3, -2.7, -2, -1.7, -1.5, -1.1,
    -0.9, -0.6, -0.4, 0, 0.4, 0.6, 0.95, 1.1, 1.25, 1.4, 1.55, 1.7, 1.85, 2, 2.15, 2.3, 2.45, 2.6,
    2.75, 2.9, 3.05, 3.2, 3.35, 3.5, 3.65, 3.8, 3.95, 4.1, 4.25, 4.4, 4.7, 5.25, 6.25, 8, 12, 20,
    50, 100, -300,
)  # fmt: skip
_DEEPCEST_PPM = (
    -300, -100, -50, -40, -30, -20, *(step / 2 for step in range(-20, -1)), -0.6, -0.4, -0.2, 0,
    0.2, 0.4, 0.6, *(step / 2 for step in range(2, 21)), 20, 30, 40, 50, 100,
)  # fmt: skip
_KALE_HUMAN_PPM = (
    -1560, -10, -8, -6, -5, -4, -3.5, -3, -2.1, -1, -0.5, 0.5, 0.8, 1, 1.2, 1.7, 1.9, 2.1, 2.3, 2.5,
    3, 3.4, 3.5, 3.6, 3.7, 4, 4.5, 5, 6, 8, 10,
)  # fmt: skip
# The KALE paper gives only the number and the range. Its M0 frame has no saturation.
_KALE_RAT_PPM = (-300, *(step * 4 / 10 for step in range(-25, 26)))
_WASSR = Saturation(tuple(step / 10 for step in range(-10, 11)), (0.5,), 0.5)

PROTOCOLS = {
    # That of Glang et al., with 120 Gaussian pulses. Its 112 frames take 13 min 24 s.
    "human_7t": Acquisition(
        298.0,
        TISSUES,
        (160, 200, 30),
        Saturation(_LINEAR_CEST_PPM, (0.72, 1.0), 2.99, 0.95),
        frame_s=804 / 112,
    ),
    # Their 3 T scans, with 80 Gaussian pulses, as kherz/pulseq-cest-library lists them.
    "deepcest_3t": Acquisition(
        123.26, TISSUES_3T, (160, 200, 30), Saturation(_DEEPCEST_PPM, (0.9,), 3.22, 0.873)
    ),
    # The two of the KALE paper.
    "human_3t": Acquisition(
        127.7, TISSUES_3T, (186, 220, 35), Saturation(_KALE_HUMAN_PPM, (0.7,), 2.0), _WASSR
    ),
    "rat_7t": Acquisition(
        300.3, TISSUES, (34, 28, 1), Saturation(_KALE_RAT_PPM, (0.7,), 2.5), _WASSR, rat=True
    ),
}
