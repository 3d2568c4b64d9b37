"""Reading users' text files within a size limit, and writing ours so that a crash never leaves half of one."""

import os
import uuid
from pathlib import Path

from hijack_audit.errors import InputError


def check_size(path: Path, limit: int) -> None:
    """Refuse a file that is missing or has more than `limit` bytes, without reading it."""
    if not path.exists() or path.is_dir():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB. Use a smaller file.")


def read_text(path: Path, limit: int) -> str:
    """A user's text file of at most `limit` bytes, with or without a BOM, and with any line endings."""
    try:
        check_size(path, limit)
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it holds null bytes. Save it again as UTF-8.")
    return text


def write_atomic(path: str | Path, content: str | bytes) -> Path:
    """Replace `path` in one step: a reader sees the old file or the new one, whole."""
    path = Path(path)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Fix that and run again.") from error
    return path
