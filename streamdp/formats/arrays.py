"""Cuts a JSON array into its records, each of which is then read as it would be alone."""

import re

import msgspec

from streamdp import codec

# What `parse_object` takes beyond strict JSON. Each stand-in is strict, and of the same length.
_STAND_INS = {b"NaN": b"1e0", b"Infinity": b"1.000000", rb"\ud": rb"\u0", rb"\uD": rb"\u0"}
_LENIENT = re.compile(b"|".join(map(re.escape, _STAND_INS)))


class TooManyRecords(Exception):
    pass


def split_array(text: bytes, most: int) -> list[bytes]:
    """Raises ValueError if the text is not an array."""
    strict = _LENIENT.sub(lambda found: _STAND_INS[found[0]], text)
    items = codec.decode(strict, list[msgspec.Raw])
    if len(items) > most:
        raise TooManyRecords
    records, end = [], 1
    for item in map(bytes, items):
        start = strict.index(item, end)
        end = start + len(item)
        records.append(text[start:end])
    return records
