"""Private DICOM attributes, which may lie in any block of their group, or be unreadable."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def private(dataset: Any, creator: str, usual_tag: int, dtype: str | None = None) -> Any:
    """Return the value of a vendor's attribute, or None. Untyped bytes are read as `dtype`.

    An archive may move the block that `creator` reserves, and an anonymiser may delete the
    reservation. So `usual_tag` counts only where no other creator has its block.
    """
    group, tags = usual_tag >> 16, dataset.keys()
    creators = {int(tag) & 0xFF: _value(dataset, tag) for tag in tags if tag >> 8 == group << 8}
    blocks = [n for n, name in creators.items() if str(name).strip().lower() == creator.lower()]
    if not blocks and creators.get(usual_tag >> 8 & 0xFF):
        return None
    value = _value(dataset, usual_tag & 0xFFFF00FF | blocks[0] << 8 if blocks else usual_tag)
    return np.frombuffer(value, dtype)[0] if dtype and isinstance(value, bytes) else value


def all_elements(dataset: Any) -> Iterator[Any]:
    """Yield every element that can be parsed and has a value, those within sequences included."""
    for tag in sorted(dataset.keys()):
        if (value := _value(dataset, tag)) is not None:
            yield dataset[tag]
            if dataset[tag].VR == "SQ":
                yield from (element for item in value for element in all_elements(item))


def _value(dataset: Any, tag: int) -> Any:
    try:
        return None if dataset[tag].is_empty else dataset[tag].value
    except Exception:  # pydicom parses on access, and fails in many ways.
        return None
