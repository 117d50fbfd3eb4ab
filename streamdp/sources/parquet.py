"""Reads a Parquet file piece by piece, as the JSON lines that hold the same records."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import repeat
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streamdp.errors import SettingsError, StreamdpError
from streamdp.formats.json_text import NEEDS_ESCAPE
from streamdp.limits import MAX_RECORD_BYTES
from streamdp.sources.arrow import take_more_than, values_of
from streamdp.sources.columns import Wanted, column_names, describe, holders, missing, numbered
from streamdp.sources.lines import NO_LINES, Lines
from streamdp.sources.opening import Dialect
from streamdp.values.names import loose_key
from streamdp.values.scalars import name_key

MOST_ROWS, PIECE_BYTES = 2048, 4 << 20
UNPACKED_ROWS = 256  # at once. A file does not tell how long its values are before that
_TOO_LONG = b"?" * (MAX_RECORD_BYTES + 1)  # stands for a row that is not worth converting
_BUFFER_BYTES = 16 << 10  # for each column. Without one, a whole row group is read at once
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # a frame's, if it had no name
_encode = msgspec.json.Encoder(decimal_format="number").encode


class ParquetReader:
    """Columns that are named in `unread` are not converted, and are null in every record."""

    is_flowing, is_inside_a_record, is_surely_text, waited = False, False, True, 0.0

    def __init__(
        self, path: str, wanted: Wanted, label: str | None, unread: Collection[str]
    ) -> None:
        self.ended, self._count = False, 0
        with _translated_errors(), ExitStack() as stack:
            self._file = pq.ParquetFile(
                stack.enter_context(open(path, "rb", 0)),  # noqa: PTH123
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # in nanoseconds, the year 9999 would wrap
                page_checksum_verification=True,
            )
            self._choose_columns(wanted, unread)
            if (lacking := self._lacking(wanted.required)) and self.holds_records():
                raise SettingsError(f"the table lacks {describe(lacking, label)}")
            for name, field in zip(self._names, self._fields, strict=True):
                if name in wanted.keys and name != label and field.type == pa.float32():
                    raise SettingsError(
                        f"the key {name!r} is a 32-bit float, which loses digits; write it as an "
                        "integer or as text"
                    )
            self.close = stack.pop_all().close
        self._row = _row_maker(list(self._keys.values()))
        self._pieces = self._read_pieces()

    def holds_records(self) -> bool:
        return bool(self._file.metadata.num_rows)

    def read(self, timeout: float) -> Lines:
        texts, size = list[bytes](), 0
        with _translated_errors():
            for piece in self._pieces:
                texts, size = texts + piece, size + sum(map(len, piece))
                if len(texts) >= MOST_ROWS or size >= PIECE_BYTES:
                    break
        if not texts:
            if self._count != self._file.metadata.num_rows:
                raise _damaged()
            self.ended = True
            return NO_LINES
        self._count += len(texts)
        return Lines(texts, range(self._count - len(texts) + 1, self._count + 1))

    def _choose_columns(self, wanted: Wanted, unread: Collection[str]) -> None:
        self._fields = fields = list(self._file.schema_arrow)
        cells = ["" if _INDEX.fullmatch(f.name) else f.name.strip() for f in fields]
        names = column_names(cells, wanted, unread)
        if wanted.is_scored:
            wanted_keys = "".join(f"\n{loose_key(name)}" for name in wanted.names)
            names = tuple(name * (f"\n{loose_key(name)}" in wanted_keys) for name in names)
        # The lines are hashed, so in a run they must not depend on how the settings spell a name.
        keys = names if wanted.is_scored else numbered(cells)
        self._keys = {at: keys[at] for at, name in enumerate(names) if name}
        needed = holders(wanted.names, unread).values()
        skipped = set(map(name_key, unread)).difference(map(name_key, needed))
        self._read = {at for at in self._keys if name_key(names[at]) not in skipped}
        self._nested = tuple(
            loose_key(names[at]) for at in self._read if fields[at].type.num_fields
        )
        self._names = names
        self.dialect: Dialect | None = Dialect(None if self._nested else names, unit="row")

    def _lacking(self, names: Collection[str]) -> list[str]:
        return [n for n in missing(names, self._names) if not loose_key(n).startswith(self._nested)]

    def _read_pieces(self) -> Iterator[list[bytes]]:
        named = list(dict.fromkeys(self._fields[at].name for at in sorted(self._read)))
        written = numbered([field.name for field in self._fields])
        key_bytes, names = sum(map(len, self._keys.values())), list[str]()
        for group in range(self._file.metadata.num_row_groups):
            # Not by each column's own size: asked for damaged facts of one, pyarrow aborts.
            facts = self._file.metadata.row_group(group)
            row_bytes = max(1, facts.total_byte_size // max(1, facts.num_rows), key_bytes)
            rows = min(UNPACKED_ROWS, 1 + PIECE_BYTES // row_bytes)
            for batch in self._file.iter_batches(rows, [group], named, use_threads=False):
                names = names or numbered(batch.schema.names)
                found = dict(zip(names, batch.columns, strict=True))
                yield from self._lines({at: found[written[at]] for at in self._read}, len(batch))

    def _lines(self, arrays: dict[int, Any], count: int) -> Iterator[list[bytes]]:
        """In pieces that are small enough to convert."""
        is_large = take_more_than(arrays.values(), MAX_RECORD_BYTES)
        if is_large and count == 1:
            yield [_TOO_LONG]
        elif is_large:
            for start, stop in (0, count // 2), (count // 2, count):
                yield from self._lines(
                    {at: a[start:stop] for at, a in arrays.items()}, stop - start
                )
        elif self._keys:
            columns = [
                values_of(arrays[at]) if at in arrays else repeat(None, count) for at in self._keys
            ]
            yield list(map(_encode, map(self._row, *columns)))
        else:
            yield [b"{}"] * count


def _row_maker(keys: list[str]) -> Callable[..., Any]:
    """A struct is made six times as fast as a dict, but cannot have every name."""
    if NEEDS_ESCAPE.search("".join(keys)):
        return lambda *values: dict(zip(keys, values, strict=True))
    renamed = {f"f{at}": key for at, key in enumerate(keys)}
    return msgspec.defstruct("Row", list(renamed), rename=renamed, gc=False)


def _damaged() -> StreamdpError:
    return StreamdpError(
        "this Parquet file is damaged, cut short or encrypted; write or copy it again"
    )


@contextmanager
def _translated_errors() -> Iterator[None]:
    """Without Arrow's own text, which may quote a value."""
    try:
        yield
    except MemoryError:
        raise
    except pa.ArrowNotImplementedError:
        raise SettingsError(
            "this Parquet file has a type or a compression that pyarrow cannot read; upgrade "
            "pyarrow, or write the file with snappy or zstd"
        ) from None
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        raise _damaged() from None
