"""Signal models without a formula: that of `pools="none"`, and a user's that was read back."""

from typing import Any, ClassVar, NoReturn, Self

from cestlearn.core.errors import InputError
from cestlearn.physics.parameters import Parameter, Stage, as_ranges
from cestlearn.physics.signal_model import SignalModel
from cestlearn.settings.fit_methods import NO_POOLS


class DescribedModel(SignalModel):
    """What files keep of a user's model: the names, bounds and units of its maps, and no code."""

    has_formula: ClassVar[bool] = False

    def __init__(self, fields: dict[str, Any]):
        self._title, self.needs = str(fields["title"]), tuple(fields["needs"])
        self.parameters = {name: Parameter(*rest) for name, *rest in fields["parameters"]}
        self.strengths = dict(fields["strengths"])
        self.exclude_ppm = as_ranges(fields["exclude_ppm"])
        self.stages = tuple(Stage(tuple(n), as_ranges(ranges)) for n, ranges in fields["stages"])
        self._probe = list(fields["probe"])

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Rebuild the description from `to_dict`."""
        return cls(fields)

    @property
    def title(self) -> str:
        """The name of the user's class."""
        return self._title

    def probe(self) -> list[float]:
        """Return the values of Z that the formula gave when it was stored."""
        return self._probe

    def formula(self, offsets_ppm: Any, p: Any) -> NoReturn:
        """Refuse, since files hold no code."""
        raise InputError(
            f"this needs the formula of your model {self.title}, and files hold no code. Name it "
            f"as FILE.py:{self.title}, with `pools`."
        )


class NoPools(SignalModel):
    """No fit of pools, for those who want only the contrasts and the field maps."""

    kind: ClassVar[str] = NO_POOLS
    has_formula: ClassVar[bool] = False

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Rebuild the model from `to_dict`."""
        return cls()

    @property
    def title(self) -> str:
        """What reports call the model."""
        return "Model-free"

    def to_dict(self) -> dict[str, Any]:
        """Return the model as plain values, for JSON."""
        return {"model": self.kind}

    def formula(self, offsets_ppm: Any, p: Any) -> NoReturn:
        """Refuse, since nothing is fitted."""
        raise InputError(f"`pools='{NO_POOLS}'` fits no spectrum. Choose pools for this.")


PRESETS = {NO_POOLS: NoPools()}
