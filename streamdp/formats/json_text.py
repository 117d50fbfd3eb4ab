"""Parses JSON, so that the result depends on nothing but the text."""

import json
import re
from typing import Any

import msgspec
import numpy as np

from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.limits import MAX_PARSED_NESTING, MAX_RECORD_BYTES, MAX_VALUES

NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')  # no key of a msgspec Struct may hold these
# msgspec takes 1.5 seconds for a megabyte of numbers like 1e300, while no other thread can run.
BYTES_AT_ONCE, _HUGE_EXPONENT = 32 << 10, re.compile(rb"[eE]\+?0*+[1-9][0-9]{2}")
_LONGEST_INTEGER = 4000
_DEPTH_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null", "nan": "null"}
_PYTHON = re.compile(rf""""(?:[^"\\]|\\.)*+"?|'((?:[^'\\]|\\.)*+)'?|{"|".join(_PYTHON_WORDS)}""")


def parse_object(payload: bytes | Rejection | None) -> dict[str, Any] | Rejection:
    """The object in a payload. Beyond strict JSON, it takes NaN, Infinity and 1e999."""
    if payload is None:
        return reasons.TOMBSTONE
    parsed = payload if isinstance(payload, Rejection) else _parse(payload)
    return parsed if isinstance(parsed, dict | Rejection) else reasons.NOT_AN_OBJECT


def parse_embedded(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or list in a field's text, as JSON or as Python prints it. None if it has none."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    parsed = _parse(text.encode(errors="replace"))
    if parsed is reasons.NOT_JSON:
        parsed = _parse(_PYTHON.sub(_as_json, text).encode(errors="replace"))
    return None if isinstance(parsed, Rejection) else parsed


def is_slow_for_msgspec(text: bytes) -> bool:
    return len(text) > BYTES_AT_ONCE and _HUGE_EXPONENT.search(text) is not None


def _parse(text: bytes) -> Any:
    try:
        if excess := _excess(text):
            return excess
        if not is_slow_for_msgspec(text):
            try:
                return msgspec.json.decode(text)
            except msgspec.DecodeError:
                pass
        return _LENIENT_JSON.decode(str(text, "utf-8-sig"))
    except RecursionError:
        return reasons.TOO_DEEP
    except UnicodeError:
        return reasons.NOT_UTF8
    except (ValueError, TypeError):
        return reasons.NOT_JSON


def _excess(text: bytes) -> Rejection | None:
    """The limit that it passes, told without a parser.

    A parser holds up every thread while it works. Its own limit of depth depends on its caller's,
    and so on the records around this one.
    """
    if len(text) > MAX_RECORD_BYTES:
        return reasons.TOO_LONG
    if text.count(b"[") + text.count(b"{") <= MAX_PARSED_NESTING:
        return None
    outside_texts = b"".join(text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    steps = _DEPTH_STEPS[np.frombuffer(outside_texts, np.uint8)]
    if steps.cumsum().max(initial=0) > MAX_PARSED_NESTING:
        return reasons.TOO_DEEP
    return reasons.TOO_MANY_VALUES if np.count_nonzero(steps > 0) > MAX_VALUES else None


def _as_json(token: re.Match[str]) -> str:
    return _PYTHON_WORDS.get(token[0], token[0]) if token[1] is None else json.dumps(token[1])


def _parse_integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _LONGEST_INTEGER else digits


_LENIENT_JSON = json.JSONDecoder(parse_int=_parse_integer)
