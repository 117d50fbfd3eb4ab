"""A few of an input's records, for a look that uses none of them."""

import math
import time
from collections import Counter

from streamdp.formats.base import Decoder
from streamdp.sources.base import Chunk
from streamdp.sources.file import FileSource

Pieces = list[tuple[Chunk, Decoder]]


def preview(
    source: FileSource, count: int, seconds: float = math.inf, room: float = math.inf
) -> Pieces:
    """The first records of each part, as evenly as they have them, since parts may differ.

    It stops early after `seconds`, or once it holds `room` bytes.
    """
    deadline, share = time.monotonic() + seconds, math.ceil(count / max(1, source.parts_left))
    taken: Pieces = []
    spare: Pieces = []  # past a part's share, in case that others are short
    seen, total, spared = Counter[str](), 0, 0
    while total < count and room > 0 and not source.ended and time.monotonic() < deadline:
        for chunk in source.poll(0.2):
            decoder, size = source.decoder(), len(chunk.payloads)
            assert decoder
            cut = min(size, max(0, share - seen[chunk.file]))
            seen[chunk.file] += size
            taken.append((chunk.part(0, cut), decoder))
            spare.append((chunk.part(cut, cut + max(0, count - spared)), decoder))
            room -= sum(sum(map(len, each[-1][0].payloads)) for each in (taken, spare))
            total, spared = total + cut, spared + size - cut
            if seen[chunk.file] >= share and spared >= count:
                source.open_next_part()
    return _first(taken + spare, count)


def _first(pieces: Pieces, count: int) -> Pieces:
    kept = []
    for chunk, decoder in pieces:
        if (part := chunk.part(0, count)).payloads:
            kept.append((part, decoder))
            count -= len(part.payloads)
    return kept
