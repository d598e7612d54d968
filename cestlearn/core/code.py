"""Recognise the code that made a stored result."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_hash() -> str:
    """Hash every source file, so that no fix leaves old results in use, wherever it was made."""
    package = Path(__file__).parents[1]
    files = sorted([*package.rglob("*.py"), *package.glob("report/templates/*.*")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
