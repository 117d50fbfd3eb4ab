"""Bounded caches of pure functions. They change speed, never a result."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import filterfalse
from operator import length_hint
from typing import Any, Generic, TypeVar

from streamdp.schema.layout import Layout

Result = TypeVar("Result")

_ENTRY_BYTES = 120
_SAMPLE, _MOSTLY_NEW, _FEW = 128, 120, 8  # keys


class BoundedCache(dict[Any, Result]):
    """`cache[key]` is `compute(key)`. It starts afresh when its keys fill about `max_bytes`."""

    def __init__(
        self,
        compute: Callable[[Any], Result],
        max_bytes: int,
        compute_each: Callable[[Sequence[Any]], Iterable[Result]] | None = None,
    ) -> None:
        self._compute, self._compute_each = compute, compute_each or partial(map, compute)
        self._max_bytes, self._bytes = max_bytes, 0

    def __missing__(self, key: Any) -> Result:
        result = self._compute(key)
        if self._has_room([key]):
            self[key] = result
        return result

    def many(self, keys: Sequence[Any]) -> list[Result]:
        """Of keys that hardly repeat, such as ids, only a sample is kept, in case they do."""
        new = {*filterfalse(self.__contains__, keys[:_SAMPLE])}
        are_mostly_new = len(new) > _MOSTLY_NEW
        if len(new) > _FEW and not are_mostly_new:
            new = {*filterfalse(self.__contains__, keys)}
        if self._has_room(listed := list(new)):
            self.update(zip(listed, self._compute_each(listed), strict=True))
        if are_mostly_new or not self._max_bytes:
            return list(self._compute_each(keys))
        return list(map(self.__getitem__, keys))

    def _has_room(self, keys: list[Any]) -> bool:
        keys = keys + [part for key in keys if type(key) is tuple for part in key]
        size = _ENTRY_BYTES * len(keys) + sum(map(length_hint, keys))
        if size > self._max_bytes:
            return False
        if self._bytes + size > self._max_bytes:
            self.clear()
            self._bytes = 0
        self._bytes += size
        return True


class PerLayout(Generic[Result]):
    """Keeps what was prepared for the latest layout."""

    def __init__(self, prepare: Callable[[Layout], Result]) -> None:
        self._prepare = prepare
        self._latest: tuple[Layout, Result] | None = None

    def __call__(self, layout: Layout) -> Result:
        latest = self._latest
        if latest is None or latest[0] is not layout:
            same = latest is not None and latest[0] == layout
            prepared = latest[1] if latest and same else self._prepare(layout)
            latest = self._latest = (layout, prepared)
        return latest[1]

    def __reduce__(self) -> tuple[Any, ...]:
        # What was prepared remembers values from records, so no copy or pickle may carry it.
        return PerLayout, (self._prepare,)
