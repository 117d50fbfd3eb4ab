"""Reads records that are each one JSON object. The plain reader parses it, and reads the dict."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamdp.formats import reasons
from streamdp.formats.base import Rejection, Rows
from streamdp.formats.caches import PerLayout
from streamdp.formats.fast_json import fast_json_reader
from streamdp.formats.mappings import FieldPicker
from streamdp.formats.two_speed import FastReader, TwoSpeedReader
from streamdp.limits import MAX_PARSED_NESTING, MAX_RECORD_BYTES
from streamdp.schema.layout import Layout

_LONGEST_INTEGER = 4000
_DEPTH_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class JsonDecoder:
    """A Decoder whose payloads are bytes. None is a Kafka tombstone."""

    header = None

    def __init__(self) -> None:
        self._reader = PerLayout(_reader)

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        return self._reader(layout).rows(payloads)

    def open(self, payload: Any) -> dict[str, Any] | Rejection:
        return parse_object(payload)


def parse_object(payload: bytes | Rejection | None) -> dict[str, Any] | Rejection:
    """The object in a payload. Beyond strict JSON, it takes NaN, Infinity and 1e999."""
    if payload is None:
        return reasons.TOMBSTONE
    if isinstance(payload, Rejection):
        return payload
    try:
        if len(payload) > MAX_RECORD_BYTES:
            return reasons.TOO_LONG
        if _is_too_deep(payload):
            return reasons.TOO_DEEP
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


def _is_too_deep(payload: bytes) -> bool:
    """A parser's own limit depends on its caller's depth, and so on the records around this one."""
    if payload.count(b"[") + payload.count(b"{") <= MAX_PARSED_NESTING:
        return False
    outside_texts = b"".join(payload.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    steps = _DEPTH_STEPS[np.frombuffer(outside_texts, np.uint8)]
    return bool(steps.cumsum().max(initial=0) > MAX_PARSED_NESTING)


def _parse_integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _LONGEST_INTEGER else digits


_LENIENT_JSON = json.JSONDecoder(parse_int=_parse_integer)


def _reader(layout: Layout) -> TwoSpeedReader:
    picker = FieldPicker(layout)

    def fast_like(sample: bytes | None, unknown: tuple[str, ...]) -> FastReader | None:
        parsed = {} if sample is None else parse_object(sample)
        return fast_json_reader(parsed, unknown, layout) if isinstance(parsed, dict) else None

    return TwoSpeedReader(picker.builder, lambda line: picker.pick(parse_object(line)), fast_like)
