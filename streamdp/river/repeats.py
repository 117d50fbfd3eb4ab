"""Refuses a frame whose rows a classifier has been given before, as in a loop over epochs."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamdp.errors import PrivacyError
from streamdp.privacy.entropy import Secret
from streamdp.sources.runs import (
    LENGTHS,
    Digests,
    Finder,
    Run,
    Sample,
    Sampler,
    StoredRuns,
    digests_of,
)

# So many distinct rows do not come together twice by chance: in any order, and in the same one.
_LEAST_SHUFFLED, _LEAST_IN_ORDER = 64, LENGTHS[0]
_MOST_FRAMES = 4096
_pack = msgspec.msgpack.Encoder(enc_hook=repr).encode

REPEATED = (
    "these rows have been given to this model before, and a second epoch would spend their budget "
    "twice. Give each row once. If they merely look like earlier ones, set new_records=True"
)


class FrameRepeats(Secret):
    """Runs show a repeat however it is cut into frames, and a frame's hash a shuffled one."""

    def __init__(self, event_window: int | None) -> None:
        self._window = event_window
        self._sample = Sample(StoredRuns())
        self._finder, self._sampler = Finder(self._sample), Sampler(self._sample)
        self._frames: dict[int, int] = {}  # the slot of each, by its hash
        self._closing: Run | None = None  # the last frame's end, which the next one's replaces
        self._rows = 0

    def admit(self, rows: Sequence[dict[Any, Any]], labels: Sequence[Any], slot: int) -> None:
        """`slot` is the first row's. A frame that is refused leaves no trace."""
        digests = digests_of(map(_packed, rows, labels))
        copies, whole = self._finder.find(digests), _frame_hash(digests)
        ages = [run.age_at(slot + at) for at, run in copies]
        if whole is not None and whole in self._frames:
            ages.append(slot + len(rows) - self._frames[whole])
        if any(self._window is None or age > self._window for age in ages):
            raise PrivacyError(REPEATED)
        for at, run in copies:
            self._sample.renew(run, slot + at)
        if whole is not None and (whole in self._frames or len(self._frames) < _MOST_FRAMES):
            self._frames[whole] = slot
        self._remember(digests, slot)

    def _remember(self, digests: Digests, slot: int) -> None:
        if self._closing:
            self._sample.runs.pop(self._closing.hash, None)
        self._finder.go_past(digests)
        self._sampler.add(digests, slot - self._rows)
        self._rows += len(digests)
        self._sampler.note_used(self._rows)
        last = self._sampler.last_run()
        self._closing = last if last and last.hash not in self._sample.runs else None
        if self._closing:
            self._sample.keep(self._closing)


def _frame_hash(digests: Digests) -> int | None:
    if (distinct := len(np.unique(digests))) < _LEAST_IN_ORDER:
        return None
    return hash((np.sort(digests) if distinct >= _LEAST_SHUFFLED else digests).tobytes())


def _packed(row: dict[Any, Any], label: Any) -> bytes:
    try:
        return _pack((*row.values(), label))
    except Exception:  # a caller's own value may raise anything, and must still take its slot
        return b""
