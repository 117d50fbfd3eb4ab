"""Finds the fields that `keep` names in a record, to be copied into its answer."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import msgspec

from streamdp.errors import SettingsError
from streamdp.formats.base import Decoder, Rejection
from streamdp.formats.caches import BoundedCache
from streamdp.formats.coded import Coded
from streamdp.formats.flattening import items_inside
from streamdp.values.names import dotted_key

_CACHE_BYTES = 1 << 20
_ABSENT = object()
_encode = msgspec.json.Encoder(enc_hook=Coded.shown).encode


@runtime_checkable
class OpeningDecoder(Decoder, Protocol):
    def open(self, payload: Any) -> Mapping[str, Any] | Rejection:
        """All the fields of one payload, as they were written."""


class KeptFields:
    """Names match as those of a model's fields do, and a dot leads into an object or a list."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._keys = BoundedCache(dotted_key, _CACHE_BYTES)

    def check(self, header: Sequence[str] | None) -> None:
        for name in self.names if header is not None else ():
            if dotted_key(name) not in map(dotted_key, header or ()):
                raise SettingsError(f"keep names {name!r}, which is not among the columns")

    def of(self, record: Mapping[str, Any] | Rejection) -> dict[str, Any]:
        """None stands for a field that is absent, or that cannot be read."""
        if isinstance(record, Rejection):
            return dict.fromkeys(self.names)
        return {name: _as_json(self._find(record, name)) for name in self.names}

    def _find(self, holder: Any, name: str) -> Any:
        if type(holder) is dict and name in holder:
            return holder[name]
        wanted = self._keys[name]
        for key, value in items_inside(holder) or ():
            spelling = self._keys[str(key)]
            if spelling == wanted:
                return value
            if wanted.startswith(f"{spelling}."):
                rest = name.split(".", spelling.count(".") + 1)[-1]
                if (found := self._find(value, rest)) is not _ABSENT:
                    return found
        return _ABSENT


def _as_json(value: Any) -> msgspec.Raw | None:
    """Encoded here, so that a value that JSON cannot hold spoils no other answer."""
    try:
        return None if value is _ABSENT else msgspec.Raw(_encode(value))
    except (ValueError, OverflowError, RecursionError):
        return None
