"""Finished generations and recorded activations, in one SQLite file with one writer.

It keeps SQLite's rollback journal, since WAL does not work on a network file system.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from hijack_audit.engine.requests import Generation
from hijack_audit.errors import InputError
from hijack_audit.folder import FORMAT, STORE, check_format

SCHEMA = f"""
BEGIN;
CREATE TABLE generations (key TEXT PRIMARY KEY, tokens TEXT, text TEXT, finished INTEGER);
CREATE TABLE activations (key TEXT PRIMARY KEY, safetensors BLOB);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Store:
    """The store in `folder`, or with no folder one in memory. Use it inside `with store.open():`."""

    def __init__(self, folder: str | Path | None = None) -> None:
        self.path = None if folder is None else Path(folder).expanduser().resolve() / STORE
        self._db: sqlite3.Connection | None = None
        if self.path is None:
            self._db = sqlite3.connect(":memory:", check_same_thread=False)
            self._db.executescript(SCHEMA)

    def __del__(self) -> None:
        if self.path is None and self._db is not None:
            self._db.close()

    @contextmanager
    def open(self) -> Iterator[None]:
        """Be the store's only writer until the block ends. Blocks may nest."""
        if self.path is None or self._db is not None:
            yield
            return
        with ExitStack() as stack:
            with self._explained():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                # The system drops this lock when its process dies, so a kill leaves nothing to clean up.
                stack.enter_context(FileLock(f"{self.path}.lock", timeout=0, is_singleton=True))
                db = stack.enter_context(closing(sqlite3.connect(self.path, timeout=60)))
                _prepare(db, self.path)
            self._db = db
            try:
                yield
            finally:
                self._db = None

    def generations(self, keys: Iterable[str]) -> dict[str, Generation]:
        """Those of `keys` that are stored."""
        rows = self._select("SELECT key, tokens, text, finished FROM generations WHERE key = ?", keys)
        return {key: Generation(json.loads(tokens), text, bool(ended)) for key, tokens, text, ended in rows}

    def activations(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Those of `keys` that are stored, as safetensors."""
        return dict(self._select("SELECT key, safetensors FROM activations WHERE key = ?", keys))

    def put(self, generations: Mapping[str, Generation], activations: Mapping[str, bytes]) -> None:
        """Add all of these or, after a crash, none of them."""
        rows = [(key, json.dumps(run.tokens), run.text, run.finished) for key, run in generations.items()]
        with self._explained(), self._connection as db:
            db.executemany("INSERT OR IGNORE INTO generations VALUES (?, ?, ?, ?)", rows)
            db.executemany("INSERT OR REPLACE INTO activations VALUES (?, ?)", activations.items())

    @property
    def _connection(self) -> sqlite3.Connection:
        if self._db is None:
            raise RuntimeError("The store is used outside `with store.open():`.")
        return self._db

    def _select(self, query: str, keys: Iterable[str]) -> list[tuple]:
        with self._explained(), self._connection as db:
            db.execute("BEGIN")  # one file lock for all keys
            return [row for key in keys for row in db.execute(query, (key,))]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Timeout as error:
            raise InputError(
                f"Another process is writing to {self.path}. Wait until it ends, or use another folder."
            ) from error
        except (sqlite3.OperationalError, OSError) as error:
            raise InputError(
                f"Cannot write to {self.path}: {getattr(error, 'strerror', None) or error}. Check the free "
                "space and your permissions, then run again: every stored generation is kept."
            ) from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self.path} is damaged ({error}) and was left as it is. Put a backup in its place, or "
                "move it away and run again to generate its contents anew."
            ) from error


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    version, pages, page_size = (
        db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("user_version", "page_count", "page_size")
    )
    # SQLite itself reads the missing end of a last page as zeros.
    if path.stat().st_size != pages * page_size:
        raise sqlite3.DatabaseError("the file is cut short")
    if pages == 0:
        db.executescript(SCHEMA)
    elif version == 0:
        raise sqlite3.DatabaseError("it is another program's database")
    else:
        check_format(version, path)
