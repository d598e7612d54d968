"""What a model file remembers of how its maps respond to a change in one pool."""

from collections.abc import Iterable
from dataclasses import dataclass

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

    def left_out_among(self, names: Iterable[str]) -> set[str]:
        """Return those of the maps `names` that belong to a pool or contrast that is left out."""

        def owner(name: str) -> str | None:
            owners = (*self.shares, *self.left_out)
            return max(
                (one for one in owners if f"{name}_".startswith(f"{one}_")), key=len, default=None
            )

        return {name for name in names if owner(name) in self.left_out}
