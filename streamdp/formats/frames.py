"""Reads the rows of data frames, so that what one row does to its frame does not reach the others.

One row can add a column, which the others then fill with NaN, None or 0. It can also widen a
column's dtype. So a filler never counts as holding its column's name, and a value reads the same
in each dtype that it could have been given.
"""

import datetime
import logging
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.formats.flattening import Allowance, is_filler, items_inside
from streamdp.formats.mappings import FieldPicker, MappingDecoder
from streamdp.formats.reasons import Unreadable
from streamdp.formats.rows import Picked
from streamdp.limits import MAX_FIELDS, MAX_NESTING
from streamdp.schema.fields.base import SparseField
from streamdp.schema.layout import Layout
from streamdp.values.scalars import EXACT_IN_FLOAT, canonical_text

log = logging.getLogger(__name__)

ROUNDED_CATEGORY = (
    "the category %r holds whole numbers beyond 2^53. In a frame they are read as floats, and so "
    "differ from the same numbers in a dict: give them as text"
)
_PLAIN_TYPES = frozenset({float, int, str, bool})


class FrameRow(NamedTuple):
    cells: Any  # a dict, or why there is none


def frame_decoder() -> MappingDecoder:
    return MappingDecoder(partial(RowPicker, set()))


class RowPicker(FieldPicker):
    """Takes FrameRows, and dicts too.

    A dict holds each of its names, unless the value is None or NaN, as `iter_pandas` hands out.
    """

    def __init__(self, warned: set[str], layout: Layout) -> None:
        super().__init__(layout)
        self._exact = {layout.label, *layout.identifiers} - {None}
        self._warned = warned
        self._categories = {
            f.name for f in layout.fields if isinstance(f, SparseField) and not f.skips_numbers
        }

    def pick(self, record: Any) -> Picked:
        if in_frame := type(record) is FrameRow:
            record = record.cells
        else:
            picked = values, unknown = FieldPicker.pick(self, record)
            if not unknown and type(values) is not Rejection:
                return picked
        zeros: dict[str, Any] = {}
        try:
            held = self._held(record.items(), "", 1, Allowance(), zeros if in_frame else None)
        except Unreadable as error:
            return error.rejection, ()
        except MemoryError:
            raise
        except Exception:  # a caller's own mapping or key may raise anything
            return reasons.NOT_AN_OBJECT, ()
        values, unknown = FieldPicker.pick(self, held)
        if not zeros or type(values) is Rejection:
            return values, unknown
        # A zero stands only where the row has no other value, under any spelling of the name.
        match = self.matcher.matches[tuple(zeros)]
        filled = [zeros.get(match.sources.get(name, "")) if match else None for name in self.names]
        return [zero if x is None else x for x, zero in zip(values, filled, strict=True)], unknown

    def _held(
        self,
        items: Iterable[tuple[Any, Any]],
        prefix: str,
        depth: int,
        allowance: Allowance,
        zeros: dict[str, Any] | None,
    ) -> dict[Any, Any]:
        """Without the fillers. In a frame, those of known fields are put in `zeros`."""
        if depth > MAX_NESTING:
            raise Unreadable(reasons.TOO_DEEP)
        held = {}
        for key, value in items:
            name, kind = prefix + (key if isinstance(key, str) else str(key)), type(value)
            if value is None:
                continue
            if kind not in _PLAIN_TYPES and items_inside(value) is not None:
                if not self.matcher.roles[name].is_unread:
                    held[key] = self._held_inside(name, value, depth + 1, allowance, zeros)
            elif _is_missing(value):
                continue
            elif zeros is None or not is_filler(value := self._in_any_dtype(name, value)):
                held[key] = value
            elif self._known_as(name):
                zeros[name] = value
            if len(held) > MAX_FIELDS:
                raise Unreadable(reasons.TOO_MANY_FIELDS)
        return held

    def _held_inside(
        self, name: str, value: Any, depth: int, allowance: Allowance, zeros: dict[str, Any] | None
    ) -> Any:
        """A frame may add keys to an object, and widen a list's items, but adds no item."""
        if isinstance(value, Mapping):
            held = self._held(value.items(), f"{name}.", depth, allowance, zeros)
            allowance.spend(len(held))
            return held
        allowance.spend(min(len(value), MAX_FIELDS))
        is_pooled = self.flattener.is_pooled(name, value)
        if not is_pooled and self.flattener.is_one_value(name, value):
            items = islice(value, MAX_FIELDS)
            return value if zeros is None else [self._in_any_dtype(name, x) for x in items]
        if len(value) > MAX_FIELDS:
            raise Unreadable(reasons.TOO_MANY_FIELDS)
        held = self._held(enumerate(value), f"{name}.", depth, allowance, zeros)
        return list(held.values()) if is_pooled else held

    def _known_as(self, name: str) -> str | None:
        """A filler under a name that is not valid must not reject its row."""
        try:
            return self.matcher.roles[name].known_as
        except Unreadable:
            return None

    def _in_any_dtype(self, name: str, value: Any) -> Any:
        """One form for a value, whether or not another row has widened its column."""
        is_small = type(value) is int and abs(value) <= EXACT_IN_FLOAT
        if is_small or isinstance(value, float | str) or self._known_as(name) in self._exact:
            return value
        if isinstance(value, np.datetime64 | np.timedelta64):
            value = value.astype(f"{value.dtype.kind}8[us]").item()
        if isinstance(value, datetime.date) and self.layout.notation:
            return _in_utc(value)
        if isinstance(value, datetime.timedelta):
            return datetime.timedelta.__str__(value)  # pandas' subclass prints another way
        if isinstance(value, complex) and not value.imag:
            return value.real
        if isinstance(value, int | np.integer) and EXACT_IN_FLOAT < abs(int(value)) < 2**128:
            if name in self._categories and name not in self._warned:
                self._warned.add(name)
                log.warning(ROUNDED_CATEGORY, name)
            return float(value)
        return value


def _in_utc(value: datetime.date) -> str:
    """Another row may give a date a time of day, or move a time to its own zone."""
    if not isinstance(value, datetime.datetime):
        return value.isoformat()
    if value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return datetime.datetime.isoformat(value, " ").removesuffix(" 00:00:00")


def _is_missing(value: Any) -> bool:
    """Text is kept, since a class or a listed category may be spelled like a missing value."""
    if type(value) in _PLAIN_TYPES:
        return bool(value != value)
    return not isinstance(value, str | bytes) and canonical_text(value) is None
