"""Bounded caches of pure functions. They change speed, never a result."""

from collections.abc import Callable
from sys import getsizeof
from typing import Any, Generic, TypeVar

from streamdp.schema.layout import Layout
from streamdp.values.scalars import Scalar, to_scalar

Result = TypeVar("Result")

_ENTRY_BYTES = 80


class BoundedCache(dict[Any, Result]):
    """`cache[key]` is `compute(key)`. It starts afresh when its entries fill `max_bytes`."""

    def __init__(self, compute: Callable[[Any], Result], max_bytes: int) -> None:
        self._compute = compute
        self._max_bytes = max_bytes
        self._bytes = 0

    def __missing__(self, key: Any) -> Result:
        result = self._compute(key)
        size = _ENTRY_BYTES + getsizeof(result)
        size += sum(map(getsizeof, key)) if type(key) is tuple else getsizeof(key)
        if self._bytes + size > self._max_bytes:
            self.clear()
            self._bytes = 0
        if size <= self._max_bytes:
            self[key] = result
            self._bytes += size
        return result


def cached_reader(read: Callable[[Scalar], float], max_bytes: int) -> BoundedCache[float]:
    """1, 1.0 and True share an entry, so `read` is not shown which of them came first."""

    def compute(value: Any) -> float:
        if type(value) is str:
            return read(value)
        scalar = to_scalar(value)
        if isinstance(scalar, int | float) and scalar % 1 == 0:
            scalar = int(scalar)
        return read(scalar)

    return BoundedCache(compute, max_bytes)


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
