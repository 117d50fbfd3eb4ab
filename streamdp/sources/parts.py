"""Lists the files that FILE... stands for. Each is a part of one input."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from streamdp.errors import SettingsError

# What writers, copiers and people leave beside the records. `_day=1` is a partition.
_NO_RECORDS = re.compile(
    r"\..*|_[^=]*|~\$.*|.*~|.*_\$folder\$|thumbs\.db|desktop\.ini"
    r"|(?:readme|license|success|(?:.*[._-])?manifest)(?:\.txt|\.json)?"
    r"|.*\.(?:crc|md5|sha\d+|md|toml|ya?ml|tmp|bak|lock|done|crdownload|inprogress|_copying_)",
    re.IGNORECASE | re.DOTALL,
)
_STATE_FILE = "state.db"
_PARTITION = re.compile(r"([^=/]+)=([^/]*)/")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Part(NamedTuple):
    path: str | None  # None for standard input
    real_path: str = ""
    name: str = ""  # it stays the same when the input's folder is moved
    stamp: str = ""  # it changes whenever the file does. A pipe has none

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
            for path, facts in _files(given, seen):
                if not (is_file := stat.S_ISREG(facts.st_mode)) and len(paths) > 1:
                    raise SettingsError(f"{path} is no file, and a pipe can only be read alone")
                real, is_inside = os.path.realpath(path), len(paths) == 1 and path != given
                name = os.path.relpath(path, given) if is_inside else real
                stamp = f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
                parts.append(Part(path, real, name, stamp * is_file))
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
    inside = sorted(Path(path).iterdir())
    if Path(path, _STATE_FILE) in inside:  # its models would pass for JSON lines
        return
    for each in inside:
        if not _NO_RECORDS.fullmatch(each.name):
            found = _files(str(each), seen)
            yield from ((file, facts) for file, facts in found if facts.st_size)


def _unescaped(text: str) -> str:
    return unquote(os.fsencode(text), errors="backslashreplace")
