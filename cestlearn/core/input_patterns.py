"""How users name inputs: `3.5`, `-1..1`, `3.5@0.72`, `b1_map`. Imported without torch."""

import math
import re
from dataclasses import dataclass
from typing import Self

from cestlearn.core.errors import InputError

_NUMBER = r"[+-]?\d*\.?\d+"


@dataclass(frozen=True)
class InputPattern:
    """The inputs that a user's text names: a range of frames, or one other input."""

    kind: str | None = None
    """The name of an input that is no frame, such as b1_map."""
    low_ppm: float = -math.inf
    high_ppm: float = math.inf
    b1_ut: float | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a pattern, or refuse with the forms that it may take."""
        bare = "".join(text.split()).replace("−", "-").lower()
        if re.fullmatch(r"b1_map|b1_readout_map|column_\d+", bare):
            return cls(kind=bare)
        found = re.fullmatch(rf"({_NUMBER})(?:\.\.({_NUMBER}))?(?:@({_NUMBER}))?", bare)
        if not found:
            raise InputError(
                "name an input by its offset in ppm (3.5), a range (-1..1), either with a B1 level "
                "in µT (3.5@0.72), or as b1_map, b1_readout_map or column_N"
            )
        low, high = sorted([float(found[1]), float(found[2] or found[1])])
        return cls(None, low, high, float(found[3]) if found[3] else None)
