"""A figure that is not drawn yet, so that another process can draw it."""

from typing import TYPE_CHECKING, Any

from cestlearn.core.registry import implementation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Drawing:
    """A call of a function of this package, such as "grid:gallery", that returns a figure.

    Neither that function's module nor the arguments may need torch. Whoever makes a drawing needs
    no matplotlib.
    """

    def __init__(self, function: str, *arguments: Any, **keywords: Any):
        self._function, self._arguments, self._keywords = function, arguments, keywords

    def figure(self) -> "Figure":
        """Draw the figure in this process."""
        draw = implementation(f"cestlearn.plot.{self._function}")
        return draw(*self._arguments, **self._keywords)
