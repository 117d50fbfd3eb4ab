"""The contract between a loop and whatever cuts its input into batches."""

from collections.abc import Iterator
from typing import Protocol

from streamdp.learning.messages import Spans, Update
from streamdp.records.layout import Decoder
from streamdp.sources.base import Chunk

Batch = tuple[Update, Spans]


class Intake(Protocol):
    """Batches are yielded one by one, so that each is measured against the newest model."""

    def feed(self, chunk: Chunk, decoder: Decoder) -> Iterator[Batch]: ...

    def flush(self, *, final: bool) -> Iterator[Batch]: ...


def extend(spans: Spans, chunk: Chunk, start: int, stop: int) -> None:
    first = spans[chunk.stream][0] if chunk.stream in spans else chunk.offsets[start]
    spans[chunk.stream] = first, chunk.offsets[stop - 1] + 1
