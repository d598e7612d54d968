"""Small text files."""

from pathlib import Path

from cestlearn.core.errors import InputError

MAX_TEXT_BYTES = 5_000_000


def require_file(path: Path) -> None:
    if not path.is_file():
        problem = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")


def read_text(path: Path) -> str:
    require_file(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(
            f"{path}: text files may have up to {MAX_TEXT_BYTES // 10**6} MB. Check the path."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error
