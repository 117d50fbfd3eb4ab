"""What every format gives: one row, or one value-free rejection, for each slot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.layout import Layout

REJECTED = -1


class Rejection(NamedTuple):
    reason: str  # a fixed code
    field: str | None = None  # a name from the layout, never one from the record
    whole: bool = True  # False for a notice that one value counts as missing, and the rest is used
    routine: bool = False  # no fault, such as a database's update: it adds nothing, and no alarm

    def __str__(self) -> str:
        return f"{self.reason} in field {self.field!r}" if self.field else self.reason


NO_PERSON = Rejection("missing person key")
NO_EVENT_ID = Rejection("missing event id")
REPEAT = Rejection("a repeat of an event", routine=True)


@dataclass
class Rows:
    """Secret. One row for each slot, in order. An unreadable slot's cells are all NaN."""

    cells: Array  # slots × fields; NaN if missing, and perhaps ±inf
    labels: Integers  # the index of the class, or REJECTED
    rejections: dict[int, Rejection]  # by slot
    # For each slot, with `Layout.list_unknown`: the sorted names of the fields that are not in
    # the layout, the label, an identifier or ignored. Empty for a rejected slot. Otherwise None.
    unknown: list[tuple[str, ...]] | None = None
    # For each slot, with `Layout.person`: the canonical key, even if the slot is rejected.
    people: list[str | None] | None = None
    # By the index of each field that holds many items: every slot's items, end to end. Such a
    # field's cell is the number of its items.
    items: dict[int, Array] = field(default_factory=dict)
    weights: Array | None = None  # how much each slot counts in the gradient, if not 1
    notices: dict[int, Rejection] = field(default_factory=dict)  # by slot
    event_ids: list[str | None] | None = None  # like `people`, with `Layout.event_id`

    @property
    def each_weight(self) -> Array:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    @property
    def routine_slots(self) -> list[int]:
        return [slot for slot, rejection in self.rejections.items() if rejection.routine]

    @property
    def problems(self) -> Mapping[int, Rejection]:
        """For the log: why slots add nothing, apart from the cap and repeats; and the notices."""
        keyless = {
            slot: rejection
            for keys, rejection in ((self.event_ids, NO_EVENT_ID), (self.people, NO_PERSON))
            for slot, key in enumerate(keys or ())
            if key is None
        }
        return self.notices | keyless | self.rejections


class Decoder(Protocol):
    """Reads each payload alone, so that no record can change how another is read."""

    @property
    def header(self) -> tuple[str, ...] | None:
        """The field names, if the format makes them public."""

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        """One row for each payload. A payload that is a Rejection is passed on as one."""
