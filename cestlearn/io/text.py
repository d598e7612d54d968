"""Small text files."""

from pathlib import Path

from cestlearn.core.errors import InputError

MAX_TEXT_BYTES = 5_000_000


def require_file(path: Path) -> None:
    """Refuse a path that is not a file."""
    if not path.is_file():
        problem = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")


def check_text_size(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> None:
    """Refuse a file that is too large to be the text that is expected."""
    require_file(path)
    if path.stat().st_size > max_bytes:
        raise InputError(
            f"{path}: such a file may have up to {max_bytes // 10**6} MB. Check the path."
        )


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read UTF-8, UTF-16 with its byte order mark, or Windows-1252, and unify the line ends."""
    from charset_normalizer import from_bytes  # Commands that read no text need not wait for it.

    check_text_size(path, max_bytes)
    # Without a sample to judge, the first encoding that fits every byte wins. Judged by its looks,
    # a short UTF-8 list with a typeset minus sign can pass for Windows-1252.
    match = from_bytes(
        path.read_bytes(),
        steps=1,
        chunk_size=0,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(f"{path}: this is not plain text. Save it as UTF-8 (in Excel: CSV UTF-8).")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")
