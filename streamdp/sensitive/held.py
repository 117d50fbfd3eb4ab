"""A batch while it is held in memory: its records' cells, and its budget."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import compress, filterfalse
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdp.formats.base import REPEAT, Decoder, Rejection, Rows
from streamdp.privacy.budget import Budget
from streamdp.privacy.entropy import Secret
from streamdp.privacy.gate import Charges
from streamdp.schema.budget import fractions
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.queries import Reading
from streamdp.sensitive import room
from streamdp.sensitive.records import HeldRecords
from streamdp.sensitive.slab import Slab, places_of
from streamdp.sensitive.slots import Context
from streamdp.sources.base import Chunk


@cache
def _keep_freed_memory() -> None:
    """Once glibc has freed a large block, it reuses smaller ones, and maps none afresh.

    That halves the cost of measuring, which allocates for each slice.
    """
    np.empty(16 << 20, np.uint8)


class _Piece(NamedTuple):
    """Records of the open stretch, which are kept raw if there is room."""

    chunk: Chunk
    decoder: Decoder | None  # None if the chunk has lost its payloads
    counted: NDArray[np.bool_]
    names: Sequence[bytes]  # that are unknown, packed
    rejections: Mapping[int, Rejection]
    notices: Mapping[int, Rejection]


class HeldBatch(Secret):
    def __init__(self, context: Context) -> None:
        spec = context.spec
        if (context.gate is not None) != spec.plan.counts_keys:
            raise ValueError("a person field or an event id needs a gate, and nothing else does")
        _keep_freed_memory()
        self.context = context
        self.budget = Budget(spec.plan.for_topic(context.topic), fractions(spec))
        self.size = self.stretch_start = 0
        self._charges = Charges()
        self._slabs: list[Slab] = []  # one for each ended stretch, and then one for each piece
        self._starts: list[int] = []
        self._pieces: list[_Piece] = []
        self._reading = Reading(Encoding())
        self._layout = spec.layout_for(Encoding())
        self._places = places_of(self._layout.fields)

    def add(self, chunk: Chunk, decoder: Decoder) -> None:
        for start, stop, stays in room.pieces(chunk.payloads, self.size - self.stretch_start):
            self.context.pulse()
            self._add_piece(chunk.part(start, stop), decoder, stays)

    def _add_piece(self, chunk: Chunk, decoder: Decoder, stays: bool) -> None:
        rows, gate = decoder.decode(chunk.payloads, self._layout), self.context.gate
        counted, repeats = np.ones(len(rows.labels), np.bool_), list[int]()
        if gate is not None:
            counted, repeats = gate.admit(rows.event_ids, rows.people, self._charges)
            repeats = sorted(set(repeats).difference(rows.routine_slots))
        problems = {slot: problem for slot, problem in rows.problems.items() if problem.whole}
        self.context.rejections.note(
            chunk, 0, len(counted), problems | dict.fromkeys(repeats, REPEAT)
        )
        if stays:
            self._keep(chunk, decoder, counted, rows, problems)
        else:
            self._keep(chunk._replace(payloads=()), None, counted, rows, problems)

    def settle(self) -> None:
        """Call before any noisy value of the records so far goes anywhere."""
        if self.context.gate is not None:
            self.context.gate.settle(self._charges)
            self._charges = Charges()

    def read_by(self, reading: Reading) -> None:
        self._reading = reading
        if (layout := self.context.spec.layout_for(*reading)) == self._layout:
            return
        self._layout, self._places = layout, places_of(layout.fields)
        for piece, slab in zip(*self._reopen(), strict=True):
            self.context.pulse()
            chunk, decoder, counted, _, logged, _ = piece
            if decoder is None:
                self._keep_unread(piece, slab)
                continue
            rows = decoder.decode(chunk.payloads, layout)
            new = {slot: each for slot, each in rows.rejections.items() if slot not in logged}
            self.context.rejections.note(chunk, 0, 0, new)
            self._keep(chunk, decoder, counted, rows, {**logged, **new})

    def end_stretch(self) -> None:
        """Drops the raw records and the probes' cells."""
        pieces, slabs = self._reopen()
        for piece in pieces:
            self.context.rejections.note(piece.chunk, 0, 0, piece.notices)
        if slabs:
            self._append(Slab.joined(slabs, self._reading.encoding.read_fields))
        self.stretch_start = self.size

    def records(self, start: int = 0) -> HeldRecords:
        return HeldRecords(self, (range(start, self.size),))

    def slab(self, runs: Sequence[range], fields: Sequence[Field]) -> Slab:
        parts, has_items = [], any(field.many for field in fields)
        for run in runs:
            first = bisect_right(self._starts, run.start) - 1
            for at in range(first, bisect_right(self._starts, run.stop - 1)):
                slab, start = self._slabs[at], self._starts[at]
                slab = slab if has_items else slab._replace(items={})  # they are slow to cut
                parts.append(slab.cut(max(0, run.start - start), min(slab.size, run.stop - start)))
        self.context.pulse()
        return Slab.joined(parts, fields)

    def unknown_names(self, slots: Sequence[range]) -> Iterator[tuple[str, ...]]:
        """Of each usable record that holds any."""
        if tuple(slots) != (range(self.stretch_start, self.size),):
            raise ValueError("only the open stretch has names")
        for piece, slab in zip(self._pieces, self._slabs[self._ended_stretches :], strict=True):
            yield from room.unpacked_names([*compress(piece.names, slab.unknown.tolist())])

    @property
    def _ended_stretches(self) -> int:
        return len(self._slabs) - len(self._pieces)

    def _keep(
        self,
        chunk: Chunk,
        decoder: Decoder | None,
        counted: NDArray[np.bool_],
        rows: Rows,
        logged: Mapping[int, Rejection],
    ) -> None:
        names = room.packed_names(rows.unknown or (), self.size - self.stretch_start)
        if names.count(b"") > (rows.unknown or []).count(()):
            unheard = (at for at, each in enumerate(rows.unknown or ()) if each and not names[at])
            rows.notices |= dict.fromkeys(unheard, room.NO_VOTE)
        room.drop_spare_items(rows, self._reading.encoding, self.size)
        self._pieces.append(_Piece(chunk, decoder, counted, names, logged, rows.notices))
        self._append(Slab.of(self._places, rows, counted))

    def _keep_unread(self, piece: _Piece, slab: Slab) -> None:
        """Its cells stay as they were read, so it lacks the fields that were found since."""
        if self._places and not slab.places:  # it would teach that all fields are often absent
            lost = dict.fromkeys(np.flatnonzero(slab.weights).tolist(), room.NOT_READ)
            self.context.rejections.note(piece.chunk, 0, 0, lost)
            slab, piece = slab.all_rejected(), piece._replace(notices={})
        key = self._layout.key  # a vote for another spelling would make it a second field
        known = set(map(key, self._layout.names))
        is_known = cache(lambda name: key(name) in known)
        left = [tuple(filterfalse(is_known, each)) for each in room.unpacked_names(piece.names)]
        counts = np.minimum(slab.unknown, list(map(len, left)) or 0)
        names, notices = room.packed_names(left, self.size - self.stretch_start), piece.notices
        if not self._places.keys() <= slab.places.keys():
            usable = np.flatnonzero(slab.weights).tolist()
            notices = {**notices, **dict.fromkeys(usable, room.READ_ONCE)}
        self._pieces.append(piece._replace(names=names, notices=notices))
        self._append(slab._replace(unknown=counts))

    def _append(self, slab: Slab) -> None:
        self._slabs.append(slab)
        self._starts.append(self.size)
        self.size += slab.size

    def _reopen(self) -> tuple[list[_Piece], list[Slab]]:
        """Takes the open stretch out, for the caller to put back."""
        first = self._ended_stretches
        taken = self._pieces, self._slabs[first:]
        del self._slabs[first:], self._starts[first:]
        self._pieces, self.size = [], self.stretch_start
        return taken
