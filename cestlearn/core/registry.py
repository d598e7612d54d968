"""Tables of named choices, such as the fit methods. One new entry adds a choice everywhere."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any, Generic, Protocol, TypeVar

from cestlearn.core.errors import InputError, suggest


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Entry = TypeVar("Entry", bound=_Named)


class Registry(Mapping[str, Entry], Generic[Entry]):
    """The entries of one `kind`, by their `name`."""

    def __init__(self, kind: str, *entries: Entry):
        self.kind = kind
        self._entries = {entry.name: entry for entry in entries}

    def add(self, entry: Entry) -> Entry:
        """Add an entry, or replace the one of its name. It also works as a class decorator."""
        self._entries[entry.name] = entry
        return entry

    def remove(self, name: str) -> None:
        """Take the entry of this name out of the table."""
        del self._entries[name]

    def choose(self, name: str) -> Entry:
        """Return the entry that a user has named, or refuse with the nearest name."""
        if name not in self:
            raise InputError(f"there is no {self.kind} '{name}'. {suggest(str(name), self)}")
        return self[name]

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<{self.kind}s: {', '.join(self)}>"


def implementation(reference: Any) -> Any:
    """Import what "package.module:name" refers to. Anything but text is returned as it is.

    Built-in entries name their code this way, so that listing them does not import torch.
    """
    return resolve_name(reference) if isinstance(reference, str) else reference
