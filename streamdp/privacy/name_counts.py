"""Exact counts of names, in little memory even if hardly any name comes twice."""

import heapq
import marshal
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from operator import itemgetter

from streamdp.privacy.entropy import Secret

LOOSE_BYTES = 8 << 20  # past this, the counts are sorted and compressed
_ENTRY_BYTES = 100
_BLOCKS = 256  # in one run. Merging opens one block of every run at a time


class NameCounts(Secret):
    def __init__(self) -> None:
        self._loose: Counter[str] = Counter()
        self._bytes = 0
        self._runs: list[list[bytes]] = []

    def add(self, names: Sequence[str]) -> None:
        before = len(self._loose)
        self._loose.update(names)
        if new := len(self._loose) - before:
            self._bytes += new * (_ENTRY_BYTES + max(map(len, names)))
            if self._bytes > LOOSE_BYTES:
                self._pack()

    def __iter__(self) -> Iterator[tuple[str, int]]:
        """Each name once, in order, with its count."""
        runs = (chain.from_iterable(map(_unpacked, run)) for run in self._runs)
        merged = heapq.merge(sorted(self._loose.items()), *runs)
        for name, parts in groupby(merged, itemgetter(0)):
            yield name, sum(map(itemgetter(1), parts))

    def _pack(self) -> None:
        counts = sorted(self._loose.items())
        step = 1 + len(counts) // _BLOCKS
        blocks = (counts[start : start + step] for start in range(0, len(counts), step))
        self._runs.append([zlib.compress(marshal.dumps(block), 1) for block in blocks])
        self._loose, self._bytes = Counter(), 0


def _unpacked(block: bytes) -> list[tuple[str, int]]:
    counts: list[tuple[str, int]] = marshal.loads(zlib.decompress(block))
    return counts
