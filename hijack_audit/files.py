"""Writing result files so that a crash never leaves half of one."""

import os
import uuid
from pathlib import Path

from hijack_audit.errors import InputError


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
