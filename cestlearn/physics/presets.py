"""The built-in pool tables. Each cell is (start, lower, upper)."""

from cestlearn.physics.pools import Parameter, Pool, PoolTable

_Cell = tuple[float, float, float]


def _table(
    baseline: _Cell,
    exclude_ppm: tuple[tuple[float, float], ...] = (),
    **pools: tuple[_Cell, _Cell, _Cell],
) -> PoolTable:
    lines = []
    for name, (amplitude, width, center) in pools.items():
        lines.append(Pool(name, Parameter(*amplitude), Parameter(*width), Parameter(*center)))
    return PoolTable(Parameter(*baseline), tuple(lines), exclude_ppm)


PRESETS = {
    # The values that cest-sources/CEST_EVAL recommends at 7 T.
    "five_pool_7t": _table(
        baseline=(1, 0.5, 1),
        water=((0.9, 0.02, 1), (1.4, 0.3, 10), (0, -1, 1)),
        amide=((0.025, 0, 0.2), (0.5, 0.4, 3), (3.5, 3, 4)),
        noe=((0.02, 0, 0.4), (3, 1, 5), (-3.5, -4.5, -2)),
        mt=((0.1, 0, 1), (25, 10, 100), (-1, -4, -1)),
        amine=((0.01, 0, 0.2), (1.5, 1, 3.5), (2.2, 1, 2.5)),
    ),
    # The values of easyCEST/KALE.
    "five_pool_kale": _table(
        baseline=(1, 1, 1),
        water=((0.71, 0.02, 1), (1.35, 0.3, 10), (0.02, -1, 1)),
        amide=((0.0621, 0, 0.2), (1.49, 0.4, 3), (3.63, 3, 4)),
        noe=((0.1505, 0, 1), (4.28, 1, 5), (-3.25, -4.5, -2)),
        mt=((0.203, 0, 1), (27.43, 10, 100), (-1.48, -4, 4)),
        amine=((0.0951, 0, 0.3), (2.23, 0.3, 2.5), (2.04, 1.7, 2.2)),
    ),
    # Our own one-stage table, assembled from the two-stage 3 T fit of CEST_EVAL.
    "four_pool_3t": _table(
        baseline=(0.95, 0.5, 1),
        water=((0.67, 0.02, 1), (1.8, 0.3, 10), (0, -1, 1)),
        amide=((0.05, 0, 0.2), (4.5, 0.4, 6), (3.5, 3.2, 3.8)),
        noe=((0.1, 0, 0.2), (4.5, 1, 6), (-3.5, -4, -3)),
        mt=((0.15, 0, 0.5), (40, 30, 60), (-1, -2.5, 0)),
    ),
    # Our own, for skeletal muscle at low power. Free centres would let its weak peaks chase noise.
    "muscle": _table(
        baseline=(1, 0.5, 1.05),
        water=((0.9, 0.02, 1.05), (0.6, 0.1, 10), (0, -1, 1)),
        phosphocreatine=((0.02, 0, 0.2), (0.5, 0.35, 1.5), (2.6, 2.6, 2.6)),
        creatine=((0.02, 0, 0.3), (0.7, 0.5, 2.5), (1.95, 1.95, 1.95)),
        amide=((0.01, 0, 0.2), (1, 0.7, 2), (3.5, 3.5, 3.5)),
        noe=((0.03, 0, 0.3), (3, 2, 5), (-3.3, -4, -2.8)),
        mt=((0.05, 0, 0.7), (25, 20, 100), (-2, -4, 0)),
    ),
    # Our own, for the agent's amide and hydroxyl peaks, in phantoms and in vivo. 4p2 is 4.2 ppm.
    "iopamidol": _table(
        baseline=(1, 1, 1),
        water=((0.9, 0.02, 1.05), (1.5, 0.1, 10), (0, -1, 1)),
        amide_4p2=((0.05, 0, 0.6), (1, 0.3, 3), (4.2, 4.1, 4.4)),
        amide_5p5=((0.05, 0, 0.6), (1.5, 0.3, 4), (5.5, 5.4, 5.7)),
        hydroxyl_0p8=((0.02, 0, 0.5), (1, 0.3, 3), (0.8, 0.7, 1)),
        hydroxyl_1p8=((0.02, 0, 0.5), (1, 0.3, 3), (1.8, 1.7, 1.9)),
        mt=((0.05, 0, 0.8), (50, 30, 100), (-1.5, -1.5, -1.5)),
    ),
}

# Our own, for scans of one side of water. One side cannot tell the shape of MT or the baseline, so
# they are fixed at what whole spectra of the brain give.
_MT_3T = ((0.15, 0, 0.5), (60, 60, 60), (-2.5, -2.5, -2.5))
_MT_7T = ((0.1, 0, 1), (35, 35, 35), (-1.5, -1.5, -1.5))
_WATER_3T = ((0.7, 0.02, 1), (1.8, 0.3, 10), (0, -1, 1))
_WATER_7T = ((0.9, 0.02, 1), (1.4, 0.3, 10), (0, -1, 1))
# NOE reaches up to -1 ppm. Without its pool, it would broaden water at the cost of amide.
_NOE_RANGE_PPM = ((-6, -1.05),)
PRESETS |= {
    "downfield_3t": _table(
        baseline=(1, 1, 1),
        exclude_ppm=_NOE_RANGE_PPM,
        water=_WATER_3T,
        amide=((0.02, 0, 0.2), (2, 2, 2), (3.5, 3.5, 3.5)),
        guanidine=((0.02, 0, 0.2), (1.5, 1.5, 1.5), (2, 2, 2)),
        mt=_MT_3T,
    ),
    "downfield_7t": _table(
        baseline=(1, 1, 1),
        exclude_ppm=_NOE_RANGE_PPM,
        water=_WATER_7T,
        amide=((0.025, 0, 0.2), (0.5, 0.4, 3), (3.5, 3, 4)),
        mt=_MT_7T,
        amine=((0.01, 0, 0.2), (1.5, 1, 3.5), (2.2, 1, 2.5)),
    ),
    "upfield_3t": _table(
        baseline=(1, 1, 1),
        water=_WATER_3T,
        noe=((0.1, 0, 0.2), (4.5, 1, 6), (-3.5, -4, -3)),
        mt=_MT_3T,
    ),
    "upfield_7t": _table(
        baseline=(1, 1, 1),
        water=_WATER_7T,
        noe=((0.02, 0, 0.4), (3, 1, 5), (-3.5, -4.5, -2)),
        mt=_MT_7T,
    ),
}

SECOND_NOE = Pool(
    "second_noe", Parameter(0.01, 0, 0.2), Parameter(1, 0.5, 1.2), Parameter(-1.6, -2, -1.2)
)
"""The NOE at -1.6 ppm, which the brain shows from 7 T up."""
SHARP_GUANIDINE = Pool(
    "guanidine", Parameter(0.01, 0, 0.1), Parameter(0.4, 0.3, 0.7), Parameter(2, 1.9, 2.1)
)
"""The narrow peak at 2 ppm that stands on the broad amine line at low power."""
