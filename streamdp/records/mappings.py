"""Reads Python dicts: River's, Avro's, or parsed JSON."""

import copy
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import numpy as np

from streamdp.limits import MAX_FIELDS, MAX_NAME_LENGTH, MAX_NESTING
from streamdp.records import reasons
from streamdp.records.caches import Memo, PerLayout
from streamdp.records.columns import category_reader
from streamdp.records.layout import Kind, Layout, Rejection, Rows
from streamdp.records.reasons import Unreadable
from streamdp.records.rows import NUMBER_KINDS, RowBuilder, Values, names_to_read, tuple_getter
from streamdp.records.values import to_number, to_scalar

Picked = tuple[Values, tuple[str, ...]]

# Values of these types need no conversion: if two are equal, they give the same cell.
_SCALAR_TYPES = frozenset(
    {float, int, str, bool, type(None), np.float64, np.float32, np.int64, np.int32}
)
LABEL = "(label)"
_MEMO_BYTES = 2 << 20


class MappingDecoder:
    """A Decoder whose payloads are dicts."""

    header = None

    def __init__(self, picker: "type[FieldPicker] | None" = None) -> None:
        self._picker = PerLayout(picker or FieldPicker)

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        picker = self._picker(layout)
        picked = list(map(picker.pick, payloads))
        return picker.builder.rows([values for values, _ in picked], [names for _, names in picked])


def labelled(x: Any, y: Any) -> Any:
    """A payload for a layout whose label is LABEL. Later changes to `x` do not reach it."""
    try:
        record = {**x, LABEL: y}
        if _SCALAR_TYPES.issuperset(map(type, record.values())):
            return record
        return copy.deepcopy(record)
    except Exception:  # a caller's own mapping may raise anything
        return reasons.NOT_AN_OBJECT


class RowReader:
    """Reads one record for scoring, so it looks at no label and no person."""

    def __init__(self, layout: Layout) -> None:
        self._layout = replace(layout, label=None, person=None, list_unknown=False)
        self._picker = FieldPicker(self._layout)
        columns = layout.columns
        self._get = tuple_getter([column.name for column in columns])
        self._packer = struct.Struct(f"{len(columns)}d")
        self._codes = [
            (index, Memo(category_reader(column, None), _MEMO_BYTES // len(columns)))
            for index, column in enumerate(columns)
            if column.kind not in NUMBER_KINDS
        ]
        self._numbers = [(i, c) for i, c in enumerate(columns) if c.kind in NUMBER_KINDS]
        self._in_columns = tuple_getter([self._picker.names.index(c.name) for c in columns])

    def cells(self, mapping: object) -> Sequence[float] | Rejection:
        if type(mapping) is dict:
            try:
                values: Sequence[Any] = self._get(mapping)
                if self._codes:
                    values = self._with_codes(values)
                return self._packer.unpack(self._packer.pack(*values))
            except Exception:  # a field is absent, nested or not plain
                pass
        picked, _ = self._picker.pick(mapping)
        return picked if isinstance(picked, Rejection) else self._convert(picked)

    def _convert(self, picked: Sequence[Any]) -> Sequence[float] | Rejection:
        cells = self._with_codes(self._in_columns(picked))
        for index, column in self._numbers:
            if type(cells[index]) is not float:
                number = to_number(cells[index])
                if number is None and column.kind is Kind.NUMBER:
                    return Rejection(reasons.NOT_A_NUMBER, column.name)
                cells[index] = math.nan if number is None else number
        return cells

    def _with_codes(self, values: Sequence[Any]) -> list[Any]:
        cells = list(values)
        for index, codes in self._codes:
            if type(cells[index]) not in _SCALAR_TYPES:
                raise TypeError
            cells[index] = codes[cells[index]]
        return cells

    def __reduce__(self) -> tuple[Any, ...]:
        # Its caches remember values from records.
        return RowReader, (self._layout,)


class FieldPicker:
    """Finds a layout's fields in a mapping."""

    def __init__(self, layout: Layout) -> None:
        self.names = names_to_read(layout)
        places = {name: place for place, name in enumerate(self.names)}
        self.builder = RowBuilder(layout, places, len(places))
        self._wanted = frozenset(self.names)
        self._get_all = tuple_getter(self.names)
        self._ignored = layout.ignored
        self._unread = {
            ignored
            for ignored in layout.ignored - self._wanted
            if not any(name.startswith(f"{ignored}.") for name in self._wanted)
        }
        self._strict_numbers = {c.name for c in layout.columns if c.kind is Kind.NUMBER}
        self._unknown = Memo(self._unknown_among, _MEMO_BYTES)

    def pick(self, record: Any) -> Picked:
        """The values in the order of `names`, and the names of the unknown fields."""
        if type(record) is Rejection:
            return record, ()
        try:
            if type(record) is dict and _SCALAR_TYPES.issuperset(map(type, record.values())):
                if len(record) == len(self.names):
                    try:
                        return self._get_all(record), ()
                    except KeyError:
                        pass
                if len(record) <= MAX_FIELDS and (picked := self._pick_flat(record)):
                    return picked
            return self._pick_flat(self._flatten(record)) or (reasons.BAD_NAME, ())
        except Unreadable as error:
            return error.rejection, ()
        except Exception:  # a caller's own mapping or key may raise anything
            return reasons.NOT_AN_OBJECT, ()

    def _pick_flat(self, record: dict[Any, Any]) -> Picked | None:
        unknown = self._unknown[tuple(filterfalse(self._wanted.__contains__, record))]
        return None if unknown is None else (tuple(map(record.get, self.names)), unknown)

    def _unknown_among(self, keys: tuple[Any, ...]) -> tuple[str, ...] | None:
        """None if a key cannot serve as a name as it is."""
        # Equal keys share this answer, so it must not depend on how a subclass of str prints.
        if not all(isinstance(key, str) and is_valid_name(key) for key in keys):
            return None
        return tuple(sorted(str.__str__(key) for key in keys if not is_ignored(key, self._ignored)))

    def _flatten(self, record: Any) -> dict[str, Any]:
        if record is None:
            raise Unreadable(reasons.TOMBSTONE)
        flat: dict[str, Any] = {}
        self._add_fields(flat, "", record.items(), 1, MAX_FIELDS * MAX_NESTING)
        return flat

    def _add_fields(
        self,
        flat: dict[str, Any],
        prefix: str,
        items: Iterable[tuple[Any, Any]],
        depth: int,
        allowance: int,
    ) -> int:
        """Returns what is left of `allowance`, which bounds the work on shared empty objects."""
        if depth > MAX_NESTING:
            raise Unreadable(reasons.TOO_DEEP)
        for key, value in items:
            name = prefix + (str.__str__(key) if isinstance(key, str) else str(key))
            if len(name) > MAX_NAME_LENGTH:
                raise Unreadable(reasons.BAD_NAME)
            if type(value) in _SCALAR_TYPES:
                flat[name] = value
            elif name in self._unread:
                pass
            elif (inner := items_inside(value)) is None:
                flat[name] = to_scalar(value)
            else:
                allowance = self._add_fields(flat, f"{name}.", inner, depth + 1, allowance)
                if name in self._strict_numbers:
                    flat[name] = "not a number"
            allowance -= 1
            if len(flat) > MAX_FIELDS or allowance < 0:
                raise Unreadable(reasons.TOO_MANY_FIELDS)
        return allowance


def is_ignored(name: str, ignored: frozenset[str]) -> bool:
    """Whether the name, or an object that holds it, is ignored."""
    while name not in ignored:
        name, dot, _ = name.rpartition(".")
        if not dot:
            return False
    return True


def is_valid_name(name: str) -> bool:
    """A lone surrogate is not valid: a model that held one could not be written."""
    return len(name) <= MAX_NAME_LENGTH and name.encode(errors="replace").decode() == name


def items_inside(value: object) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, dict | Mapping):
        return value.items()
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return enumerate(value)
    return None
