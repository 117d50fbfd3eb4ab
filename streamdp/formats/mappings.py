"""Reads Python dicts: River's, Avro's, Parquet's, or parsed JSON."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamdp.formats import reasons
from streamdp.formats.base import Rejection, Rows
from streamdp.formats.caches import PerLayout
from streamdp.formats.flattening import SCALAR_TYPES, Flattener
from streamdp.formats.matching import Matcher
from streamdp.formats.rows import Picked, RowBuilder, tuple_getter
from streamdp.limits import MAX_FIELDS
from streamdp.schema.layout import LABEL, Layout

_IMMUTABLE_TYPES = SCALAR_TYPES | {np.int64, np.int32, np.float64, np.float32, np.bool_}


class MappingDecoder:
    """A Decoder whose payloads are dicts."""

    header = None

    def __init__(self, picker: "Callable[[Layout], FieldPicker] | None" = None) -> None:
        self._picker = PerLayout(picker or FieldPicker)

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        picker = self._picker(layout)
        picked = list(map(picker.pick, payloads))
        return picker.builder.rows([values for values, _ in picked], [names for _, names in picked])


def labelled(x: Any, y: Any) -> Any:
    """A payload for a layout whose label is LABEL. Later changes to `x` do not reach it."""
    try:
        record = {**x, LABEL: y}
        if _IMMUTABLE_TYPES.issuperset(map(type, record.values())):
            return record
        return copy.deepcopy(record)
    except Exception:  # even one too large to copy must take its slot
        return reasons.NOT_AN_OBJECT


class FieldPicker:
    """Finds a layout's fields in a mapping."""

    def __init__(self, layout: Layout, *, any_case: bool = False) -> None:
        self.layout, self.names, self.matcher = layout, layout.names, Matcher(layout, any_case)
        self.flattener = Flattener(layout, self.matcher)
        self._get_all = tuple_getter(self.names)
        # A record of so many names most likely has just the layout's, and needs no matching.
        self._usual_size = -1 if self.matcher.reads_holder else len(self.names)

    @cached_property
    def builder(self) -> RowBuilder:
        return RowBuilder(self.layout, self.names)

    def pick(self, record: Any) -> Picked:
        """The values in the order of `names`, and the names of the unknown fields."""
        if type(record) is Rejection or record is None:
            return record or reasons.TOMBSTONE, ()
        try:
            match = None
            is_small = type(record) is dict and len(record) <= MAX_FIELDS
            if is_small and SCALAR_TYPES.issuperset(map(type, record.values())):
                if len(record) == self._usual_size:
                    try:
                        return self._get_all(record), ()
                    except KeyError:
                        pass
                match = self.matcher.matches[tuple(record)]
            if match is None or match.has_holder:
                record = self.flattener.flatten(record)
                match = self.matcher.matches[tuple(record)]
                assert match is not None
            return tuple(map(record.get, map(match.sources.get, self.names))), match.unknown
        except reasons.Unreadable as error:
            return error.rejection, ()
        except MemoryError:
            raise
        except Exception:  # a caller's own mapping or key may raise anything
            return reasons.NOT_AN_OBJECT, ()
