"""Small text files."""

from pathlib import Path

from cestlearn.core.errors import InputError

MAX_TEXT_BYTES = 5_000_000


def require_file(path: Path) -> None:
    if not path.is_file():
        problem = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")


def check_text_size(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> None:
    require_file(path)
    if path.stat().st_size > max_bytes:
        raise InputError(
            f"{path}: such a file may have up to {max_bytes // 10**6} MB. Check the path."
        )


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    check_text_size(path, max_bytes)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: this is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8)."
        ) from error
