"""The built-in pool tables. Each cell is (start, lower, upper)."""

from dataclasses import replace

from cestlearn.physics.pools import Parameter, Pool, PoolTable

_Cell = tuple[float, float, float]


def _table(baseline: _Cell, **pools: tuple[_Cell, _Cell, _Cell]) -> PoolTable:
    lines = []
    for name, (amplitude, width, center) in pools.items():
        lines.append(Pool(name, Parameter(*amplitude), Parameter(*width), Parameter(*center)))
    return PoolTable(Parameter(*baseline), tuple(lines))


def _without(table: PoolTable, *names: str) -> PoolTable:
    return replace(table, pools=tuple(pool for pool in table.pools if pool.name not in names))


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
    # Our own, for scans that stop short of the NOE. One side cannot place MT, so that is fixed.
    "downfield_3t": _table(
        baseline=(1, 1, 1),
        water=((0.7, 0.02, 1), (1.8, 0.3, 10), (0, -1, 1)),
        amide=((0.02, 0, 0.2), (2, 2, 2), (3.5, 3.5, 3.5)),
        guanidine=((0.02, 0, 0.2), (1.5, 1.5, 1.5), (2, 2, 2)),
        mt=((0.15, 0, 0.5), (40, 40, 40), (-2.5, -2.5, -2.5)),
    ),
    "downfield_7t": _table(
        baseline=(1, 1, 1),
        water=((0.9, 0.02, 1), (1.4, 0.3, 10), (0, -1, 1)),
        amide=((0.025, 0, 0.2), (0.5, 0.4, 3), (3.5, 3, 4)),
        mt=((0.1, 0, 1), (50, 50, 50), (-2.5, -2.5, -2.5)),
        amine=((0.01, 0, 0.2), (1.5, 1, 3.5), (2.2, 1, 2.5)),
    ),
}
PRESETS["upfield_3t"] = _without(PRESETS["four_pool_3t"], "amide")
PRESETS["upfield_7t"] = _without(PRESETS["five_pool_7t"], "amide", "amine")
