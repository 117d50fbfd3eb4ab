"""Reads records that are each one JSON object."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple

from streamdp.limits import MAX_FIELDS, MAX_RECORD_BYTES
from streamdp.records import reasons
from streamdp.records.caches import PerLayout
from streamdp.records.layout import Layout, Rejection, Rows
from streamdp.records.mappings import FieldPicker, is_valid_name
from streamdp.records.rows import Picked
from streamdp.records.values import Scalar

_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')  # msgspec takes no such field name
_PATIENCE = 4  # failures of the fast path, beyond its successes, before one call gives it up
_LONGEST_INTEGER = 4000


class JsonDecoder:
    """A Decoder whose payloads are bytes. None is a Kafka tombstone."""

    header = None

    def __init__(self) -> None:
        self._reader = PerLayout(_JsonReader)

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        return self._reader(layout).rows(payloads)


def parse_object(payload: bytes | Rejection | None) -> dict[str, Any] | Rejection:
    """The object in a payload. Beyond strict JSON, it takes NaN, Infinity and 1e999."""
    if payload is None:
        return reasons.TOMBSTONE
    if isinstance(payload, Rejection):
        return payload
    try:
        if len(payload) > MAX_RECORD_BYTES:
            return reasons.TOO_LONG
        try:
            parsed = msgspec.json.decode(payload)
        except msgspec.DecodeError:
            parsed = _LENIENT_JSON.decode(str(payload, "utf-8-sig"))
    except RecursionError:
        return reasons.TOO_DEEP
    except UnicodeError:
        return reasons.NOT_UTF8
    except (ValueError, TypeError):
        return reasons.NOT_JSON
    return parsed if isinstance(parsed, dict) else reasons.NOT_AN_OBJECT


def _parse_integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _LONGEST_INTEGER else digits


_LENIENT_JSON = json.JSONDecoder(parse_int=_parse_integer)


class _JsonReader:
    def __init__(self, layout: Layout) -> None:
        self._picker = FieldPicker(layout)
        self._builder = self._picker.builder
        self._decode_struct = self._struct_decoder(layout)

    def rows(self, payloads: Sequence[Any]) -> Rows:
        return self._builder.rows(self._pick_all(payloads))

    def _pick_all(self, payloads: Sequence[Any]) -> Iterator[Picked | Rejection]:
        decode_struct, pick = self._decode_struct, self._picker.pick
        wanted = len(self._builder.names)
        credit = _PATIENCE
        for payload in payloads:
            if credit and decode_struct and type(payload) is bytes:
                try:
                    if len(payload) <= MAX_RECORD_BYTES:
                        yield astuple(decode_struct(payload))[:wanted], ()
                        credit += 1
                        continue
                except (ValueError, msgspec.DecodeError):
                    credit -= 1
            yield pick(parse_object(payload))

    def _struct_decoder(self, layout: Layout) -> Callable[[bytes], Any] | None:
        """The fast path, for flat records with no unknown field. It fails on any other."""
        wanted, numbers = self._builder.names, self._builder.number_count
        names = [*wanted, *sorted(layout.ignored.difference(wanted))]
        usable = all(is_valid_name(name) and not _NEEDS_ESCAPE.search(name) for name in names)
        if not usable or len(set(names)) < len(names) or len(names) > MAX_FIELDS:
            return None
        fields: list[Any] = [
            (f"f{i}", float | str | bool | None, math.nan)
            if i < numbers
            else (f"f{i}", Scalar, None)
            for i in range(len(names))
        ]
        record = msgspec.defstruct(
            "Record",
            fields,
            rename={f"f{i}": name for i, name in enumerate(names)},
            forbid_unknown_fields=True,
            gc=False,
        )
        return msgspec.json.Decoder(record).decode
