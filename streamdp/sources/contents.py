"""Digests of what records hold, which stay the same when a table is saved in another format."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from streamdp.formats.base import Rejection
from streamdp.formats.cells import split_cells
from streamdp.formats.json_text import parse_object
from streamdp.limits import MAX_FIELDS, MAX_NAME_LENGTH, MAX_NAMES
from streamdp.sources.opening import Dialect
from streamdp.sources.runs import Digests, digests_of
from streamdp.values.scalars import canonical_text

_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d:\d\d)(?:\.(\d*+))?(?:Z|\+00:00| UTC)?)?")


def content_digests(records: Sequence[bytes], dialect: Dialect) -> Digests:
    return digests_of(ascii(_contents(_opened(record, dialect))).encode() for record in records)


def _contents(record: Any) -> list[tuple[str, str]]:
    values = filter(None, islice(_values("", record), MAX_NAMES))
    return sorted(islice(values, MAX_FIELDS))


def _opened(record: bytes, dialect: Dialect) -> Any:
    if dialect.delimiter is None:
        return None if isinstance(parsed := parse_object(record), Rejection) else parsed
    if isinstance(cells := split_cells(record, dialect.delimiter), Rejection):
        return None
    return {name: cell for name, cell in zip(dialect.columns or (), cells, strict=False) if name}


def _values(name: str, value: Any) -> Iterator[tuple[str, str] | None]:
    """None for each object, list or gap, so that the caller can bound the walk."""
    if isinstance(value, dict | list):
        yield None
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values(f"{name}.{key}"[:MAX_NAME_LENGTH].lower(), inner)
    elif text := canonical_text(value):
        time = _TIME.fullmatch(text)
        yield (
            name,
            f"{time[1]} {time[2] or '00:00:00'}.{(time[3] or '').rstrip('0')}" if time else text,
        )
    else:
        yield None
