"""Derives event ids from message keys, which in a change stream identify the row."""

import os
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any, NamedTuple

_ID_BYTES = 16
_WRAPPED_NULL = b'"payload":null}'  # no key, in Connect's JSON with a schema


class Keyed(NamedTuple):
    event_id: str
    value: Any


def with_keys(topic: str, keys: Iterable[bytes | None], payloads: list[Any]) -> list[Keyed]:
    """Pair each payload with a hash of its topic and key, or with a random id if it has no key."""
    table = topic.encode() + b"/"
    ids = (
        blake2b(table + key, digest_size=_ID_BYTES).digest()
        if key and key != b"null" and not key.endswith(_WRAPPED_NULL)
        else os.urandom(_ID_BYTES)
        for key in keys
    )
    return list(map(Keyed, map(bytes.hex, ids), payloads))
