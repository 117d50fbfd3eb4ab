"""Strict JSON for structs that hold NumPy arrays."""

from typing import Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")


def _array_to_list(array: Any) -> Any:
    return array.tolist()


def _list_to_array(kind: type, values: Any) -> Any:
    array = np.array(values, np.float64)
    if not np.isfinite(array).all():
        raise ValueError("expected finite numbers")
    return array


encode = msgspec.json.Encoder(enc_hook=_array_to_list).encode


def decode(data: bytes | str, kind: type[T]) -> T:
    """Raises ValueError for anything that is not a `kind`."""
    try:
        return msgspec.json.decode(data, type=kind, dec_hook=_list_to_array)
    except (msgspec.DecodeError, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None
