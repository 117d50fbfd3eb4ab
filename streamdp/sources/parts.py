"""Lists the files that FILE... stands for. Each is a part of one input."""

import logging
import os
import re
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from streamdp.errors import SettingsError, StreamdpError

log = logging.getLogger(__name__)

_HIDDEN = re.compile(r"\.(?!\.?$).*|_[^=]*|lost\+found", re.DOTALL)  # `_day=1` is a partition
# Files that writers, copiers and people leave beside the records.
_NO_RECORDS = re.compile(
    r"~\$.*|.*~|.*_\$folder\$|thumbs\.db|desktop\.ini|state\.db.*|(?:model|manifest)\.json"
    r"|(?:readme|license)(?:\.txt)?|success|.*manifest"
    r"|.*\.(?:crc|md5|sha\d+|md|toml|ya?ml|tmp|bak|lock|done|crdownload|inprogress|_copying_)",
    re.IGNORECASE | re.DOTALL,
)
_ROUTINE = re.compile(r"\.crc$|\$folder\$$|^state\.db|^history$")
_PARTITION = re.compile(r"([^=/]+)=([^/]*)/")
_OPENING_BYTES = 16 << 10
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Part(NamedTuple):
    path: str | None  # None for standard input
    real_path: str = ""
    name: str = ""  # it stays the same when the input's folder is moved
    stamp: str = ""  # it changes whenever the file does. A pipe has none
    inode: int = 0
    opening: tuple[int, int] = 0, 0  # how many of its first bytes were read, and their checksum

    def check_unreplaced(self) -> None:
        """It may only have grown since it was listed, and checked for repeats."""
        with suppress(OSError):
            path = Path(self.real_path)
            if not self.is_file or (
                (path.stat().st_ino, _opening(path, self.opening[0])) == (self.inode, self.opening)
            ):
                return
        raise StreamdpError(
            f"{self.path} was replaced after the run began, as when logs are rotated, and may now "
            "hold used records. Run again, with --resume or the same --append"
        )

    @property
    def is_file(self) -> bool:
        return bool(self.stamp)

    @property
    def partition(self) -> dict[str, str]:
        """The fields that its `key=value` folders give to each of its records."""
        return {
            _unescaped(key): "" if value == _NULL_PARTITION else _unescaped(value)
            for key, value in _PARTITION.findall(self.path or "")
        }

    def shown_with_a_record(self, number: int) -> str:
        """The values in the path are that record's too, so its number stands in for them."""
        masked = _PARTITION.sub(r"\1=*/", self.path or "")
        return masked if masked == self.path else f"file {number}, {masked}"


def list_parts(paths: Sequence[str]) -> list[Part]:
    """In sorted order, and each file once. No path, or "-", is standard input."""
    if list(paths) in ([], ["-"]):
        return [Part(None)]
    parts, seen = [], set[tuple[int, int]]()
    try:
        for given in sorted(paths, key=Path):
            # Among several, a marker was most likely named by the shell.
            if len(paths) > 1 and Path(given).exists() and _is_left_out(Path(given), is_named=True):
                continue
            for path, facts in _files(given, seen):
                if not (is_file := stat.S_ISREG(facts.st_mode)) and len(paths) > 1:
                    raise SettingsError(f"{path} is no file, and a pipe can only be read alone")
                real, is_inside = os.path.realpath(path), len(paths) == 1 and path != given
                name = os.path.relpath(path, given) if is_inside else real
                stamp = f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
                opening = _opening(Path(path), _OPENING_BYTES) if is_file else (0, 0)
                parts.append(Part(path, real, name, stamp * is_file, facts.st_ino, opening))
    except OSError as error:
        raise SettingsError(f"cannot read {error.filename}: {error.strerror}") from None
    return parts


def partition_keys_above(paths: Sequence[str]) -> set[str]:
    """Of the folders that hold the whole input, and so tell no record from another."""
    common = os.path.commonpath([Path(path).absolute() for path in paths or ["."]])
    return set(Part(f"{common}/").partition)


def _files(path: str, seen: set[tuple[int, int]]) -> Iterator[tuple[str, os.stat_result]]:
    facts = Path(path).stat()
    if (identity := (facts.st_dev, facts.st_ino)) in seen:
        return
    seen.add(identity)
    if not stat.S_ISDIR(facts.st_mode):
        yield path, facts
        return
    for each in sorted(Path(path).iterdir()):
        if not _is_left_out(each):
            found = _files(str(each), seen)
            yield from ((file, facts) for file, facts in found if facts.st_size)


def _is_left_out(path: Path, *, is_named: bool = False) -> bool:
    is_hidden = bool(_HIDDEN.fullmatch(path.name))
    if path.is_dir():
        is_other = path.name == "history" and path.with_name("state.db").exists()
    else:
        is_other = bool(_NO_RECORDS.fullmatch(path.name))
    # Markers are routine. Another name is told, in case that it does hold records.
    if (is_named and is_hidden) or (is_other and not is_hidden and not _ROUTINE.search(path.name)):
        log.info("%s is left out, since its name is not that of a file of records", path)
    return is_hidden or is_other


def _opening(path: Path, size: int) -> tuple[int, int]:
    with path.open("rb") as file:
        return len(first := file.read(size)), zlib.crc32(first)


def _unescaped(text: str) -> str:
    return unquote(os.fsencode(text), errors="backslashreplace")
