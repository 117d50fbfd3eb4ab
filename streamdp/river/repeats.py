"""Refuses a frame whose rows a classifier has been given before, as in a loop over epochs."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamdp.errors import PrivacyError
from streamdp.privacy.entropy import Secret
from streamdp.sources.runs import Digests, Finder, Run, Sample, Sampler, StoredRuns, digests_of

# So many distinct rows do not come together twice by chance, in any order.
_LEAST_DISTINCT = 64
_MOST_FRAMES = 4096
_pack = msgspec.msgpack.Encoder(enc_hook=repr).encode

REPEATED = (
    "these rows have been given to this model before, and a second epoch would spend their budget "
    "twice. Give each row once. If they merely look like earlier ones, set new_records=True"
)


class FrameRepeats(Secret):
    """Runs of rows show a repeat however it is cut into frames, and a sum shows a shuffled one."""

    def __init__(self, event_window: int | None) -> None:
        self._window = event_window
        sample = Sample(StoredRuns())
        self._finder, self._sampler = Finder(sample), Sampler(sample)
        self._frames: dict[int, int] = {}  # the slot of each, by the sum of its rows' digests
        self._rows = 0

    def admit(self, rows: Sequence[dict[Any, Any]], labels: Sequence[Any], slot: int) -> None:
        """`slot` is the first row's. A frame that is refused leaves no trace."""
        digests = digests_of(map(_packed, rows, labels))
        ages = [_age(run, slot + at) for at, run in self._finder.find(digests)]
        if (total := _sum(digests)) is not None and total in self._frames:
            ages.append(slot + len(rows) - self._frames[total])
        if any(self._window is None or age > self._window for age in ages):
            raise PrivacyError(REPEATED)
        self._finder.go_past(digests)
        self._sampler.add(digests, slot - self._rows)
        self._rows += len(rows)
        self._sampler.note_used(self._rows)
        if total is not None and (total in self._frames or len(self._frames) < _MOST_FRAMES):
            self._frames[total] = slot


def _age(run: Run, slot: int) -> int:
    return slot + run.length - run.slot


def _sum(digests: Digests) -> int | None:
    if len(np.unique(digests)) < _LEAST_DISTINCT:
        return None
    return int((digests * digests * digests).sum())  # cubes fill all 64 bits


def _packed(row: dict[Any, Any], label: Any) -> bytes:
    try:
        return _pack((*row.values(), label))
    except Exception:  # a caller's own value may raise anything, and must still take its slot
        return b""
