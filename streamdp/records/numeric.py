"""The fastest path: records that hold nothing but numbers and a small whole label."""

import struct
from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any

import msgspec
import numpy as np

from streamdp.limits import MAX_RECORD_BYTES
from streamdp.records.columns import look_up
from streamdp.records.layout import REJECTED, Layout, Rows
from streamdp.records.rows import number_names
from streamdp.records.values import class_indices

_LONGEST_REST = 64  # calls, after repeated misses
_LABELS = range(-1, 256)


class NumericBlock:
    """Packs each record as soon as it is parsed. One misfit leaves them all to the usual path."""

    def __init__(self, layout: Layout, names: Sequence[str]) -> None:
        """`names` are those of a record's values, in order; `fits` must be true of them."""
        self.types = tuple(int if name == layout.label else float for name in names)
        self._pack = struct.Struct("".join("q" if t is int else "d" for t in self.types)).pack
        self._places = np.array([names.index(column.name) for column in layout.columns])
        self._label_place = self.types.index(int)
        classes = class_indices(layout.classes)
        self._classes = np.array([look_up(classes, REJECTED, None, n) for n in _LABELS], np.int64)
        self._list_unknown = layout.list_unknown
        self._rest = self._resting = 0

    @staticmethod
    def fits(layout: Layout, names: Sequence[str]) -> bool:
        numbers = number_names(layout)
        return (
            layout.person is None
            and 0 < len(numbers) == len(layout.columns) == len(names) - 1
            and set(names) == {*numbers, layout.label}
        )

    def rows(self, payloads: Sequence[Any], parsed: Iterable[Sequence[Any]]) -> Rows | None:
        """`parsed` is lazy, and raises at a payload whose values are not of `types`."""
        if self._resting:
            self._resting -= 1
            return None
        rows = self._try(payloads, parsed)
        self._rest = self._resting = 0 if rows else min(2 * self._rest + 1, _LONGEST_REST)
        return rows

    def _try(self, payloads: Sequence[Any], parsed: Iterable[Sequence[Any]]) -> Rows | None:
        try:
            if max(map(len, payloads)) > MAX_RECORD_BYTES:
                return None
            packed = b"".join(starmap(self._pack, parsed))
        except (ValueError, TypeError, struct.error, msgspec.DecodeError):
            return None
        table = np.frombuffer(packed).reshape(len(payloads), -1)
        written = table.view(np.int64)[:, self._label_place] - _LABELS.start
        if not 0 <= written.min() <= written.max() < len(_LABELS):
            return None
        if (labels := self._classes[written]).min() == REJECTED:
            return None
        unknown: list[tuple[str, ...]] | None = [()] * len(labels) if self._list_unknown else None
        return Rows(table.take(self._places, axis=1), labels, {}, unknown)
