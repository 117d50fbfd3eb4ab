"""An input's parts as one table: a reader and a decoder for each, and one header for all."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from streamdp import codec
from streamdp.errors import SettingsError, StreamdpError
from streamdp.formats.base import Rejection, Rows
from streamdp.formats.delimited import CsvDecoder
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.kept import OpeningDecoder
from streamdp.schema.layout import Layout
from streamdp.settings import InputSettings
from streamdp.sources.columns import Wanted, describe, holders, missing, union
from streamdp.sources.ledger import OldCut
from streamdp.sources.opening import Dialect
from streamdp.sources.parts import Part, partition_keys_above
from streamdp.sources.records import Reader, RecordReader
from streamdp.sources.stream import PARQUET_MAGIC
from streamdp.values.names import loose_key

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_OPENS_OBJECT = re.compile(rb'\s*\{(?=\s*")')


class Table:
    def __init__(
        self, paths: Sequence[str], parts: Sequence[Part], settings: InputSettings, wanted: Wanted
    ) -> None:
        self.parts = parts
        self.in_parts = len(paths) > 1 or any(Path(path).is_dir() for path in paths)
        self.unread = settings.ignore  # of Parquet's columns
        self.has_parquet = False
        self._settings, self._wanted = settings, wanted
        above = partition_keys_above(paths)
        self._constants = above.difference(k for k in above if holders(wanted.names, [k]))
        self._header: tuple[str, ...] | None = None
        self._decoders: dict[tuple[str | None, tuple[str, ...]], OpeningDecoder] = {}

    def open(
        self, part: Part, old_cut: OldCut | None = None, unread: Collection[str] | None = None
    ) -> Reader:
        lacking = missing(self._wanted.required, self._partition(part))
        required = tuple(name for name in lacking if name in self._wanted.keys or not self.in_parts)
        wanted = self._wanted._replace(required=required, optional=self._wanted.names)
        if not (part.path and is_parquet(part)):
            return RecordReader(part.path, self._settings, wanted, old_cut or OldCut())
        if find_spec("pyarrow") is None:
            raise SettingsError("reading Parquet needs pyarrow: pip install 'streamdp[parquet]'")
        # Arrow's own allocator reserves a gigabyte of addresses, and is slow to give memory back.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        from streamdp.sources.parquet import ParquetReader

        self.has_parquet = True
        unread = self.unread if unread is None else unread
        return ParquetReader(part.path, wanted, self._settings.label, unread)

    @contextmanager
    def reading(self, part: Part, **options: Any) -> Iterator[Reader]:
        with self.naming(part), closing(self.open(part, **options)) as reader:
            yield reader

    @contextmanager
    def naming(self, part: Part) -> Iterator[None]:
        """Puts the part's path before an error's message, if there are others or it is damaged."""
        try:
            yield
        except StreamdpError as error:
            if part.path and (self.in_parts or error.exit_status == StreamdpError.exit_status):
                raise type(error)(f"{part.path}: {error}") from None
            raise

    def survey(self, parts: Sequence[Part], *, is_whole: bool) -> None:
        """Finds the header before any record is read, so that a new column cuts no batch short.

        A part's header counts only if a record follows it: see header_rule.py.
        """
        headers = [
            dialect.columns and self._columns(part, dialect)
            for part, dialect in self._dialects(parts)
        ]
        if not headers or None in headers:
            return
        self._header = union(filter(None, dict.fromkeys(headers)))
        if is_whole and (lacking := missing(self._wanted.required, self._header)):
            raise SettingsError(
                f"every file lacks {describe(lacking, self._settings.label)}; check the spelling"
            )

    def decoder(self, part: Part, dialect: Dialect) -> "PartDecoder":
        added, columns = self._added(part, dialect), self._columns(part, dialect)
        # Parts that are alike share one, since each prepares itself for a layout.
        if (key := (dialect.delimiter, columns * bool(dialect.delimiter))) not in self._decoders:
            self._decoders[key] = (
                CsvDecoder(columns, dialect.delimiter, self._settings.decimal)
                if dialect.delimiter
                else JsonDecoder()
            )
        own = union([columns]) if dialect.columns else None
        header = self._header if self.in_parts else own
        return PartDecoder(self._decoders[key], header, added, dialect.delimiter)

    def _dialects(self, parts: Iterable[Part]) -> Iterator[tuple[Part, Dialect]]:
        for part in parts:
            with self.reading(part) as reader:
                dialect = reader.dialect if reader.holds_records() else None
            if dialect:
                yield part, dialect

    @cached_property
    def _shared_columns(self) -> frozenset[str]:
        """A header that many parts, and at least two, open with. No one record can fake that."""
        dialects = self._dialects(part for part in self.parts if part.is_file)
        headers = Counter(frozenset(each.columns) for _, each in dialects if each.columns)
        shared = (h - {""} for h, count in headers.items() if count > 1 and count >= len(headers))
        return max(shared, key=len, default=frozenset())

    def _partition(self, part: Part) -> dict[str, str]:
        return {key: value for key, value in part.partition.items() if key not in self._constants}

    def _added(self, part: Part, dialect: Dialect) -> dict[str, str]:
        """A part's own column goes before a folder's name."""
        own = set(map(loose_key, dialect.columns or ()))
        spelled = {loose_key(name): name for name in self._wanted.names}
        keyed = ((loose_key(key), key, value) for key, value in self._partition(part).items())
        return {spelled.get(key, name): value for key, name, value in keyed if key not in own}

    def _columns(self, part: Part, dialect: Dialect) -> tuple[str, ...]:
        own = set(dialect.columns or ())
        if dialect.is_unvouched and 2 * len(own & self._shared_columns) < len(own):
            raise SettingsError(
                "the label is in the name of a folder, and too few files open with the same "
                "header; name their columns with --columns"
            )
        return (*self._added(part, dialect), *(dialect.columns or ()))


class PartDecoder:
    """A Decoder that puts the `added` fields before each record, and has the table's header."""

    def __init__(
        self,
        decoder: OpeningDecoder,
        header: tuple[str, ...] | None,
        added: Mapping[str, str],
        delimiter: str | None,
    ) -> None:
        self._decoder, self.header, self._is_json = decoder, header, delimiter is None
        if delimiter is None:
            self._prefix = codec.encode(added)[:-1] + b"," if added else b""
        else:
            self._prefix = "".join(_cell(v, delimiter) + delimiter for v in added.values()).encode()

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        extended = list(map(self._extended, payloads)) if self._prefix else payloads
        return self._decoder.decode(extended, layout)

    def open(self, payload: Any) -> Mapping[str, Any] | Rejection:
        return self._decoder.open(self._extended(payload) if self._prefix else payload)

    def _extended(self, payload: Any) -> Any:
        if isinstance(payload, Rejection):
            return payload
        if not self._is_json:
            return self._prefix + payload
        if opening := _OPENS_OBJECT.match(payload):
            return self._prefix + payload[opening.end() :]
        return self._prefix[:-1] + b"}" if payload.split() in ([b"{}"], [b"{", b"}"]) else payload


def is_parquet(part: Part) -> bool:
    """By its first bytes, or else by its name, so that one with a bad beginning is told so."""
    if not (part.path and part.is_file):
        return False
    try:
        with Path(part.path).open("rb") as file:
            opening = file.read(5)
    except OSError as error:
        raise SettingsError(f"cannot read {part.path}: {error.strerror}") from None
    is_named = bool(opening) and part.path.lower().endswith(_PARQUET_SUFFIXES)
    return is_named or bool(re.match(PARQUET_MAGIC, opening))


def _cell(text: str, delimiter: str) -> str:
    return text if {delimiter, *'"\r\n'}.isdisjoint(text) else '"' + text.replace('"', '""') + '"'
