"""Reads records that are each one JSON object."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import msgspec
from msgspec.structs import astuple

from streamdp.limits import MAX_RECORD_BYTES
from streamdp.records import reasons
from streamdp.records.caches import PerLayout
from streamdp.records.layout import Layout, Rejection, Rows
from streamdp.records.mappings import FieldPicker
from streamdp.records.numeric import NumericBlock
from streamdp.records.rows import Values, names_to_read
from streamdp.records.shapes import flat_parser, shape_like

_PATIENCE = 8  # misses of the fast path, beyond its hits, before it is changed or given up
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
    """Reads quickly the records that have the usual shape, and the others by way of a dict."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._picker = FieldPicker(layout)
        self._shape = shape_like({}, (), layout)
        self._credit = _PATIENCE
        self._numeric = None
        names = names_to_read(layout)
        if NumericBlock.fits(layout, names):
            block = NumericBlock(layout, names)
            if decode := flat_parser(names, block.types):
                self._numeric = block, decode

    def rows(self, payloads: Sequence[Any]) -> Rows:
        if self._numeric:
            block, decode = self._numeric
            if rows := block.rows(payloads, map(astuple, map(decode, payloads))):
                return rows
        records: list[Values] = []
        unknown: list[tuple[str, ...]] = []
        may_reshape = len(payloads) > _PATIENCE  # and only once in a call, as it is slow
        unread = map(_or_empty, payloads) if _has_odd_payload(payloads) else iter(payloads)
        while True:
            shape = self._shape  # read once, as another thread may change it
            if shape and self._credit:
                # If a record misses, extend keeps those before it, and `unread` is just past it.
                with suppress(ValueError, msgspec.DecodeError):
                    records.extend(map(shape.values, map(shape.decode, unread)))
                hits = len(records) - len(unknown)
                unknown.extend(repeat(shape.unknown, hits))
                self._credit = min(self._credit + hits, _PATIENCE)
            else:
                next(unread, None)
            if len(records) == len(payloads):
                return self._picker.builder.rows(records, unknown)

            parsed = parse_object(payloads[len(records)])
            values, names = self._picker.pick(parsed)
            records.append(values)
            unknown.append(names)
            self._credit = max(0, self._credit - 1)
            if may_reshape and not self._credit and isinstance(parsed, dict):
                if isinstance(values, Rejection):
                    continue
                self._shape = shape_like(parsed, names, self._layout)
                self._credit, may_reshape = _PATIENCE, False


def _has_odd_payload(payloads: Sequence[Any]) -> bool:
    return set(map(type, payloads)) != {bytes} or max(map(len, payloads)) > MAX_RECORD_BYTES


def _or_empty(payload: Any) -> bytes:
    """An odd payload becomes one that the fast path is sure to miss."""
    return payload if type(payload) is bytes and len(payload) <= MAX_RECORD_BYTES else b""
