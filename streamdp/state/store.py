"""Stores checkpoints, counts of people and event ids in SQLite, with one writer."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import takewhile
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from streamdp import codec
from streamdp.errors import PrivacyError, SettingsError
from streamdp.privacy.events import Progress
from streamdp.privacy.matrix import Integers
from streamdp.privacy.people import Period
from streamdp.state.checkpoint import Checkpoint
from streamdp.state.database import (
    DATABASE,
    OPTIONAL_TABLES,
    STATE_FORMAT,
    TABLES,
    TABLES_IN_FORMAT,
    Contents,
    Marks,
    damaged,
    decoding,
    read_contents,
    sha256,
    stored_events,
    translate_errors,
)

_EVENTS = "SELECT slots, read, hashes FROM events WHERE slots > ? ORDER BY slots"


class Store:
    """A locked state, first written when it changes. With no folder, it keeps counts and ids."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.lasting = 0  # the event ids of the slots up to here are never forgotten
        self._lock: int | None = None
        self._db: sqlite3.Connection | None = None
        try:
            self._contents = self._lock_and_read(folder) if folder else Contents()
        except BaseException:
            self.close()
            raise
        self.hash_key = self._contents.hash_key

    def load(self, *, confirmed: bool) -> Checkpoint | None:
        body = self._contents.bodies.get(confirmed)
        with decoding(self.folder):
            return None if body is None else codec.decode(body, Checkpoint)

    def save(self, checkpoint: Checkpoint, *, confirmed: bool) -> None:
        """Commit a checkpoint together with all changes to counts and ids since the last."""
        body = codec.encode(checkpoint) if self.folder else b""  # nothing could load it
        with translate_errors(self.folder), self._writer() as db:
            db.execute("DELETE FROM checkpoints WHERE confirmed <= ?", [confirmed])
            db.execute("INSERT INTO checkpoints VALUES (?, ?, ?)", [confirmed, body, sha256(body)])
            bodies = self._contents.bodies
            self._contents.bodies = {True: body} if confirmed else bodies | {False: body}
            self._seal(db)

    def confirm(self) -> None:
        """Make the unconfirmed checkpoint the confirmed one. It may then be exposed."""
        with translate_errors(self.folder):
            with self._writer() as db:
                db.execute("UPDATE OR REPLACE checkpoints SET confirmed = 1 WHERE confirmed = 0")
                self._contents.bodies = {True: self._contents.bodies[False]}
                if marks := self._contents.marks:
                    marks.confirmed_slots = marks.progress.slots
                    self._delete_events(self.lasting, lambda row: row[1] <= marks.forget_until)
                self._seal(db)
            # What is exposed should not rest on the WAL, whose loss SQLite does not notice.
            db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def read(self, people: Sequence[int]) -> Mapping[int, int]:
        query = "SELECT hash, used FROM people WHERE hash IN (SELECT value FROM json_each(?))"
        with translate_errors(self.folder):
            return dict(self._writer().execute(query, [codec.encode(people).decode()]))

    def increase(self, charges: Mapping[int, int]) -> None:
        # SQLite before 3.35 must be told which conflict is meant.
        upsert = "INSERT INTO people VALUES (?, ?) ON CONFLICT (hash) DO UPDATE SET used = used + ?"
        with translate_errors(self.folder):
            self._writer().executemany(upsert, [(person, n, n) for person, n in charges.items()])
        self._contents.add_charges(charges)

    @property
    def period(self) -> Period:
        return (self._contents.marks or Marks()).period

    def start_over(self, period: Period) -> None:
        with translate_errors(self.folder):
            self._marks().period, self._contents.people = period, 0
            # So that the deleted counts linger neither in free pages nor in the WAL.
            self._writer().execute("PRAGMA secure_delete = ON")
            self._writer().execute("PRAGMA journal_size_limit = 0")
            self._writer().execute("DELETE FROM people")

    @property
    def progress(self) -> Progress:
        return (self._contents.marks or Marks()).progress

    def recall(self) -> Iterator[tuple[int, Integers]]:
        if self._contents.marks:
            with translate_errors(self.folder):
                for _, read, hashes in self._writer().execute(_EVENTS, [0]):
                    yield read, np.frombuffer(hashes, "<i8")

    def remember(self, hashes: Integers, slots: int, read: int, forget_until: int) -> None:
        with translate_errors(self.folder):
            marks = self._marks()
            marks.progress = replace(marks.progress, slots=marks.progress.slots + slots)
            marks.forget_until = forget_until
            row = marks.progress.slots, read, hashes.astype("<i8").tobytes()
            self._writer().execute("INSERT INTO events VALUES (?, ?, ?)", row)
            marks.update_checksum(*row)

    def drop_unconfirmed_events(self) -> None:
        """Forget a dropped step's ids. It was never exposed, so its events must count if reread."""
        if marks := self._contents.marks:
            with translate_errors(self.folder):
                self._delete_events(marks.confirmed_slots, lambda row: True)
            marks.progress = replace(marks.progress, slots=marks.confirmed_slots)
            marks.forget_until = 0  # nor has that step moved the window

    def inherit_events(self, folder: Path) -> None:
        """Replace this state's event ids and hash key with another's confirmed ids and key."""
        with stored_events(folder) as (old, rows), translate_errors(self.folder):
            self._marks()
            self._contents.marks = old.marks or Marks()
            self.hash_key = self._contents.hash_key = old.hash_key
            db = self._writer()
            db.execute("UPDATE hash_key SET key = ?", [old.hash_key])
            db.execute("DELETE FROM events")
            db.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
        self.drop_unconfirmed_events()

    def mark_events_lost(self, window: int) -> None:
        """Pause learning for a window, after which the lost ids would have expired anyway."""
        with translate_errors(self.folder):
            self._marks().progress = Progress(self.progress.slots, self.progress.slots + window)

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
        if self._lock is not None:
            os.close(self._lock)

    def _lock_and_read(self, folder: Path) -> Contents:
        if folder.exists() and not folder.is_dir():
            raise SettingsError(f"the state must be a folder, and {folder} is a file")
        with translate_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PrivacyError(f"another streamdp is using the state in {folder}") from None
            contents = read_contents(folder, people=True)
            if (folder / "model.json").exists() and not contents.bodies:
                raise damaged(folder, f"it has a model.json, but {DATABASE} is missing or empty")
        return contents

    def _writer(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = db = sqlite3.connect(self._create_file() or ":memory:")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA cache_size = -65536")  # KiB; only many people fill it
            if self._contents.format < STATE_FORMAT:
                self._upgrade(db)
        return self._db

    def _delete_events(self, after: int, matches: Callable[[tuple[int, int, bytes]], bool]) -> None:
        """Delete the rows of `events` past a slot, up to the first that does not match."""
        marks, db = self._marks(), self._writer()
        with closing(db.execute(_EVENTS, [after])) as cursor:
            rows = list(takewhile(matches, cursor))
        db.executemany("DELETE FROM events WHERE slots = ?", [row[:1] for row in rows])
        for row in rows:
            marks.update_checksum(*row)

    def _marks(self) -> Marks:
        """Return the marks for changing, in a transaction that the next `save` commits."""
        if not (db := self._writer()).in_transaction:
            db.execute("BEGIN")
        if self._contents.marks is None:
            for table in OPTIONAL_TABLES:
                db.execute(table)
            self._contents.marks = Marks()
        return self._contents.marks

    def _create_file(self) -> Path | None:
        if self.folder is None or self._lock is None:
            return None
        path = self.folder / DATABASE
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        os.fsync(self._lock)
        return path

    def _upgrade(self, db: sqlite3.Connection) -> None:
        """Create the tables, or upgrade them from an earlier format, in one transaction."""
        contents = self._contents
        with db:
            db.execute("BEGIN")
            for table in TABLES:
                if table not in TABLES_IN_FORMAT[contents.format]:
                    db.execute(table)
            if not contents.format:
                db.execute("INSERT INTO hash_key VALUES (?)", [contents.hash_key])
            rows = [(flag, body, sha256(body)) for flag, body in contents.bodies.items()]
            db.executemany("REPLACE INTO checkpoints VALUES (?, ?, ?)", rows)
            self._seal(db)
            db.execute(f"PRAGMA user_version = {STATE_FORMAT}")

    def _seal(self, db: sqlite3.Connection) -> None:
        row = self._contents.people, self._contents.seal()
        db.execute("REPLACE INTO seal (rowid, people, sha256) VALUES (1, ?, ?)", row)
        if marks := self._contents.marks:
            db.execute("REPLACE INTO marks (rowid, body) VALUES (1, ?)", [codec.encode(marks)])


def read_checkpoint(folder: Path) -> Checkpoint:
    """Return the newest confirmed checkpoint. Safe beside a running daemon."""
    if (body := read_contents(folder, people=False).bodies.get(True)) is None:
        raise SettingsError(f"there is no streamdp state in {folder}")
    with decoding(folder):
        return codec.decode(body, Checkpoint)
