"""Pool tables that use every feature of a line."""

from dataclasses import replace

from cestlearn.physics.presets import PRESETS

PLAIN = PRESETS["five_pool_7t"]
WATER, AMIDE, NOE, MT, AMINE = PLAIN.pools
ELABORATE = replace(
    PLAIN,
    pools=(
        replace(WATER, plateau_ppm=0.5),
        replace(AMIDE, relative_to_water=True),
        replace(NOE, relative_to_water=True, plateau_ppm=1.0),
        MT,
        AMINE,
    ),
    exclude_ppm=((10.0, 30.0),),
)
