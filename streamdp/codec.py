"""Strict JSON for structs that hold NumPy arrays, or objects that give their own JSON value."""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")


def _to_json_value(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value.to_json_value()


def _from_json_value(kind: Any, value: Any) -> Any:
    if hasattr(kind, "from_json_value"):
        return kind.from_json_value(value)
    array = np.array(value, np.float64)
    if not np.isfinite(array).all():
        raise ValueError("expected finite numbers")
    return array


_encode_into = msgspec.json.Encoder(enc_hook=_to_json_value).encode_into


def encode(value: Any) -> bytes:
    # msgspec's own `encode` crashes the process if memory runs out.
    buffer = bytearray()
    _encode_into(value, buffer)
    return bytes(buffer)


def encode_lines(values: Iterable[Any]) -> bytes:
    buffer = bytearray()
    for value in values:
        _encode_into(value, buffer, -1)
        buffer += b"\n"
    return bytes(buffer)


def decode(data: bytes | str, kind: type[T]) -> T:
    """Raises ValueError for anything that is not a `kind`."""
    try:
        return msgspec.json.decode(data, type=kind, dec_hook=_from_json_value)
    except (msgspec.DecodeError, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None
