"""The state folder: checkpoints and per-person counts in SQLite, with one writer."""

import fcntl
import hashlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from streamdp import codec
from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.learning.learner import LearnerState
from streamdp.settings import Settings
from streamdp.sources.base import Position

STATE_FORMAT = 1
DATABASE = "state.db"
SCHEMA = f"""
    BEGIN;
    CREATE TABLE checkpoints (confirmed INTEGER PRIMARY KEY, body BLOB, sha256 BLOB);
    CREATE TABLE people (hash INTEGER PRIMARY KEY, used INTEGER NOT NULL);
    CREATE TABLE hash_key (key BLOB NOT NULL);
    PRAGMA user_version = {STATE_FORMAT};
"""


class Checkpoint(Struct, frozen=True):
    """Noisy values and the input behind them. It is written whole or not at all."""

    fixed: Settings
    learner: LearnerState
    position: Position
    document: msgspec.Raw  # the very bytes that are published, so that a restart repeats them
    updated_at: float
    counts_lost: bool = False


@contextmanager
def _explained(folder: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise StreamdpError(
            f"cannot use the state in {folder} ({error}); nothing uncommitted was published. "
            "Check the disk's free space and the folder's permissions, then start again"
        ) from None
    except sqlite3.DatabaseError as error:
        raise damaged(folder, str(error)) from None


def damaged(folder: Path | None, cause: str) -> StreamdpError:
    return StreamdpError(
        f"the state in {folder} is damaged ({cause}); nothing was overwritten or published. "
        "Use a new folder, on records that this one has not seen"
    )


class Store:
    """Without a folder, the same state is kept in memory."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._lock: int | None = None
        with _explained(folder):
            self._db = sqlite3.connect(self._claim(folder) if folder else ":memory:")
            if _format(self._db, folder) == 0:
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.executescript(SCHEMA)
                self._db.execute("INSERT INTO hash_key VALUES (?)", [os.urandom(32)])
                self._db.commit()
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA cache_size = -65536")  # KiB; only many people fill it
            if self._db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise damaged(folder, "its database fails SQLite's check")
            (self.hash_key,) = self._db.execute("SELECT key FROM hash_key").fetchone()

    def _claim(self, folder: Path) -> Path:
        if folder.exists() and not folder.is_dir():
            raise SettingsError(f"the state must be a folder, and {folder} is a file")
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PrivacyError(f"another streamdp is using the state in {folder}") from None
        path = folder / DATABASE
        # SQLite would take an emptied file for a new database, and delete its log.
        if (folder / "model.json").exists() and not (path.exists() and path.stat().st_size):
            raise damaged(folder, f"it has a model.json, but {DATABASE} is missing or empty")
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        os.fsync(self._lock)
        return path

    def load(self, *, confirmed: bool) -> Checkpoint | None:
        with _explained(self.folder):
            return _load(self._db, self.folder, confirmed)

    def save(self, checkpoint: Checkpoint, *, confirmed: bool) -> None:
        """Commit a checkpoint together with the counts that were increased since the last."""
        body = codec.encode(checkpoint)
        with _explained(self.folder), self._db:
            self._db.execute("DELETE FROM checkpoints WHERE confirmed <= ?", [confirmed])
            row = [confirmed, body, hashlib.sha256(body).digest()]
            self._db.execute("INSERT INTO checkpoints VALUES (?, ?, ?)", row)

    def confirm(self) -> None:
        """The unconfirmed checkpoint replaces the confirmed one, and may then be exposed."""
        with _explained(self.folder), self._db:
            self._db.execute("UPDATE OR REPLACE checkpoints SET confirmed = 1 WHERE confirmed = 0")

    def read(self, people: Sequence[int]) -> Mapping[int, int]:
        query = "SELECT hash, used FROM people WHERE hash IN (SELECT value FROM json_each(?))"
        with _explained(self.folder):
            return dict(self._db.execute(query, [codec.encode(people).decode()]))

    def increase(self, charges: Mapping[int, int]) -> None:
        upsert = "INSERT INTO people VALUES (?, ?) ON CONFLICT DO UPDATE SET used = used + ?"
        with _explained(self.folder):
            self._db.executemany(upsert, [(person, n, n) for person, n in charges.items()])

    def close(self) -> None:
        self._db.close()
        if self._lock is not None:
            os.close(self._lock)


def read_checkpoint(folder: Path) -> Checkpoint:
    """The newest exposed checkpoint. Safe beside a running daemon."""
    path = folder / DATABASE
    checkpoint = None
    if path.is_file():
        address = f"{path.resolve().as_uri()}?mode=ro"
        with _explained(folder), closing(sqlite3.connect(address, uri=True)) as db:
            checkpoint = _load(db, folder, confirmed=True) if _format(db, folder) else None
    if checkpoint is None:
        raise SettingsError(f"there is no streamdp state in {folder}")
    return checkpoint


def _format(db: sqlite3.Connection, folder: Path | None) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > STATE_FORMAT:
        raise StreamdpError(f"the state in {folder} was written by a newer streamdp: upgrade")
    return version


def _load(db: sqlite3.Connection, folder: Path | None, confirmed: bool) -> Checkpoint | None:
    query = "SELECT body, sha256 FROM checkpoints WHERE confirmed = ?"
    if (row := db.execute(query, [confirmed]).fetchone()) is None:
        return None
    body, digest = row
    if not isinstance(body, bytes) or hashlib.sha256(body).digest() != digest:
        raise damaged(folder, "a checkpoint fails its checksum")
    return codec.decode(body, Checkpoint)
