"""Defines the format of state.db, and reads and verifies it without changing any file."""

import hashlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct

from streamdp import codec
from streamdp.errors import StreamdpError
from streamdp.privacy.events import Progress
from streamdp.privacy.people import KEY_BYTES, OLD_KEY_BYTES, Period
from streamdp.state.checkpoint import upgraded

STATE_FORMAT = 3
DATABASE = "state.db"
TABLES = [
    "CREATE TABLE checkpoints (confirmed INTEGER PRIMARY KEY, body BLOB, sha256 BLOB)",
    "CREATE TABLE people (hash INTEGER PRIMARY KEY, used INTEGER NOT NULL)",
    "CREATE TABLE hash_key (key BLOB NOT NULL)",
    "CREATE TABLE seal (people INTEGER NOT NULL, sha256 BLOB NOT NULL)",
]
TABLES_IN_FORMAT = {0: [], 1: TABLES[:3], 2: TABLES, 3: TABLES}
# Only a state with periods or event ids has these.
OPTIONAL_TABLES = [
    "CREATE TABLE marks (body BLOB NOT NULL)",
    "CREATE TABLE events (slots INTEGER PRIMARY KEY, read INTEGER NOT NULL, hashes BLOB NOT NULL)",
]

_OLDEST_SQLITE = 3, 24  # the first with upserts
_SMALLEST_DATABASE = 512
_PRIME = 2**31 - 1
_PEOPLE_SUM = f"SELECT coalesce(sum(used * ((hash % {_PRIME} + {_PRIME}) % {_PRIME} + 1)), 0)"
_NOT_DAMAGE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
)


class Marks(Struct):
    """The row of the `marks` table: the current period, and progress through the event ids."""

    period: Period = Period()  # like the counts, it outlives a dropped step
    progress: Progress = Progress()
    confirmed_slots: int = 0  # later rows of `events` are deleted if their step is dropped
    forget_until: int = 0  # ids up to here are deleted once the newest step is confirmed
    events: int = 0  # an XOR checksum of the rows of `events`

    def update_checksum(self, slots: int, read: int, hashes: bytes) -> None:
        """Account for a row of `events` that is added or deleted."""
        self.events ^= int.from_bytes(sha256(b"%d %d %b" % (slots, read, hashes))[:7])


@dataclass
class Contents:
    """The stored data that the guarantee rests on. A checksum stands in for the many people."""

    format: int = 0  # on disk; 0 if nothing was written yet
    hash_key: bytes = field(default_factory=lambda: os.urandom(KEY_BYTES))
    bodies: dict[bool, bytes] = field(default_factory=dict)  # by whether they are confirmed
    people: int = 0
    marks: Marks | None = None

    def add_charges(self, charges: Mapping[int, int]) -> None:
        """Update the checksum of `people`. Any one flipped bit of a hash or count changes it."""
        self.people += sum(n * (person % _PRIME + 1) for person, n in charges.items())

    def seal(self) -> bytes:
        sums = [(flag, sha256(body)) for flag, body in sorted(self.bodies.items())]
        marks = [self.marks] if self.marks else []
        return sha256(codec.encode([self.hash_key, sums, self.people, *marks]))


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def damaged(folder: Path | None, cause: str) -> StreamdpError:
    return StreamdpError(
        f"the state in {folder} is damaged ({cause}); nothing was overwritten or published. "
        "Use a new folder, on records that this one has not seen"
    )


@contextmanager
def decoding(folder: Path | None) -> Iterator[None]:
    """No checksum covers the number of the format, so a sound checkpoint may be of another."""
    try:
        yield
    except (ValueError, LookupError, msgspec.ValidationError):
        raise damaged(folder, "a checkpoint is not of the format that it claims") from None


@contextmanager
def translate_errors(folder: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, OSError, UnicodeDecodeError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_ERROR and sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StreamdpError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and streamdp needs 3.24 or later"
            ) from None
        if not isinstance(error, OSError) and code not in _NOT_DAMAGE:
            raise damaged(folder, "SQLite cannot read its database") from None
        raise StreamdpError(
            f"cannot use the state in {folder} ({error}); nothing uncommitted was published. "
            "Check the disk's free space and the folder's permissions, then start again"
        ) from None


def read_contents(folder: Path, *, people: bool) -> Contents:
    """Read and verify a state, even read-only or in use. `people` also checks counts and ids."""
    path = folder / DATABASE
    with translate_errors(folder):
        size = path.stat().st_size if path.exists() else 0
        # SQLite would take such a file for a new database, and delete its log.
        if size < _SMALLEST_DATABASE and (size or Path(f"{path}-wal").exists()):
            raise damaged(folder, f"{DATABASE} is missing or cut short")
        if not size:
            return Contents()
        with _read_only(path) as db:
            return _read_verified(db, folder, people)


@contextmanager
def stored_events(folder: Path) -> Iterator[tuple[Contents, Iterable[tuple[int, int, bytes]]]]:
    """Yield the verified contents and the rows of event ids, from one transaction."""
    with ExitStack() as stack:
        with translate_errors(folder):
            db = stack.enter_context(_read_only(folder / DATABASE))
            contents = _read_verified(db, folder, people=True)
        yield contents, db.execute("SELECT * FROM events") if contents.marks else ()


@contextmanager
def _read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Open without changing a file. SQLite's plain read-only mode creates the WAL and its index."""
    log, options = Path(f"{path}-wal"), "mode=ro&readonly_shm=1"
    with ExitStack() as stack:
        if not log.exists():
            options = "immutable=1"
        elif not Path(f"{path}-shm").exists():
            home = path.parent if os.access(path.parent, os.W_OK) else None
            private = stack.enter_context(tempfile.TemporaryDirectory(dir=home))
            shutil.copyfile(log, Path(private, log.name))
            path, options = shutil.copyfile(path, Path(private, path.name)), "mode=ro"
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{options}", uri=True)) as db:
            db.execute("BEGIN")
            yield db


def _read_verified(db: sqlite3.Connection, folder: Path, people: bool) -> Contents:
    def require(holds: object, cause: str) -> None:
        if not holds:
            raise damaged(folder, cause)

    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > STATE_FORMAT:
        raise StreamdpError(
            f"the state in {folder} was written by a newer streamdp, or is damaged: upgrade"
        )
    listed = db.execute("SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%'")
    tables = {sql for (sql,) in listed}
    has_marks = version > 1 and tables.issuperset(OPTIONAL_TABLES)
    require(
        version >= 0 and tables == {*TABLES_IN_FORMAT[version], *OPTIONAL_TABLES * has_marks},
        "its tables are not those of a streamdp state",
    )
    if not version:
        return Contents()

    keys = [key for (key,) in db.execute("SELECT key FROM hash_key")]
    require(
        len(keys) == 1
        and isinstance(keys[0], bytes)
        and len(keys[0]) in (KEY_BYTES, OLD_KEY_BYTES),
        "its hash key is missing",
    )
    contents = Contents(version, keys[0])
    for flag, body, digest in db.execute("SELECT confirmed, body, sha256 FROM checkpoints"):
        require(
            flag in (0, 1) and isinstance(body, bytes) and sha256(body) == digest,
            "a checkpoint fails its checksum",
        )
        contents.bodies[bool(flag)] = body
    if has_marks:
        with suppress(ValueError, TypeError):
            ((body,),) = db.execute("SELECT body FROM marks")
            contents.marks = codec.decode(body, Marks)
        require(contents.marks, "its period or its place among the events cannot be read")
    if version > 1:
        seals = db.execute("SELECT people, sha256 FROM seal").fetchall()
        require(len(seals) == 1, "its seal is missing")
        contents.people, seal = seals[0]
        require(contents.seal() == seal, "its hash key or its checkpoints fail their checksum")
    with decoding(folder):
        contents.bodies = {flag: upgraded(body, version) for flag, body in contents.bodies.items()}
    if people:
        checked = db.execute("PRAGMA quick_check(1)").fetchone()
        require(checked == ("ok",), "its database fails SQLite's check")
        (counted,) = db.execute(f"{_PEOPLE_SUM} FROM people").fetchone()
        require(version == 1 or counted == contents.people, "its counts fail their checksum")
        contents.people = counted
    if people and contents.marks:
        found = Marks()
        for row in db.execute("SELECT * FROM events"):
            require(list(map(type, row)) == [int, int, bytes], "its event ids cannot be read")
            found.update_checksum(*row)
        require(found.events == contents.marks.events, "its event ids fail their checksum")
    return contents
