"""What a model file remembers of how its maps respond to a change in one pool."""

from dataclasses import dataclass

from cestlearn.physics.pools import QUANTITIES

MIN_SHARE = 0.6
"""A map that shows less of a change in its own pool is blind to it."""


@dataclass(frozen=True)
class Sensitivity:
    """How much of a change in each pool a model's amplitude maps show."""

    shares: dict[str, float]
    """For each pool, the share of a change in it that its amplitude map shows."""
    leaks: dict[str, float]
    """For each pool, the largest share of that change in another amplitude, beyond the fit's."""
    left_out: tuple[str, ...] = ()
    """The blind pools whose maps the model does not give."""

    @property
    def blind(self) -> list[str]:
        """The pools whose maps show less than `MIN_SHARE` of a change."""
        return [pool for pool, share in self.shares.items() if share < MIN_SHARE]

    @property
    def left_out_maps(self) -> set[str]:
        """The names of the maps of the pools that are left out."""
        return {f"{pool}_{quantity}" for pool in self.left_out for quantity in QUANTITIES}
