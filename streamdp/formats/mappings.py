"""Reads Python dicts: River's, Avro's, or parsed JSON.

The plain reader flattens a record before it picks the fields. The fast one skips that step for
a record that is flat already.
"""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, count, filterfalse, islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from streamdp.formats import reasons
from streamdp.formats.base import Rejection, Rows
from streamdp.formats.caches import BoundedCache, PerLayout
from streamdp.formats.coded import Coded
from streamdp.formats.columns import tuple_getter
from streamdp.formats.reasons import Unreadable
from streamdp.formats.rows import Picked, RowBuilder
from streamdp.limits import MAX_FIELDS, MAX_NAME_LENGTH, MAX_NESTING
from streamdp.schema.layout import Layout
from streamdp.values.scalars import Scalar, to_scalar
from streamdp.values.words import are_tags, joined

# Values of these types need no conversion: if two are equal, they give the same cell.
SCALAR_TYPES = frozenset({float, int, str, bool, type(None), np.int64, np.int32})
# One of these equals every int that rounds to it, so it must never be a key in a cache.
_NUMPY_FLOATS = frozenset({np.float64, np.float32})
_IMMUTABLE_TYPES = SCALAR_TYPES | _NUMPY_FLOATS
LABEL = "(label)"
_NAME_END = "\0"
_CACHE_BYTES = 2 << 20
_SHORTEST_RUN = 32  # records, for which a RowBuilder of their own pays


class MappingDecoder:
    """A Decoder whose payloads are dicts."""

    header = None

    def __init__(self, picker: "Callable[[Layout], FieldPicker] | None" = None) -> None:
        self._picker = PerLayout(picker or FieldPicker)

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        picker = self._picker(layout)
        if (rows := picker.read_run(payloads)) is not None:
            return rows
        picked = [picker.pick(x.named(x.values) if type(x) is _Flat else x) for x in payloads]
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


class _Flat(msgspec.Struct, gc=False):
    """A labelled record of SCALAR_TYPES. The label is its last value."""

    names: str  # joined, since one text is much quicker to compare than many
    values: tuple[Any, ...]

    def named(self, values: Iterable[Any]) -> dict[str, Any]:
        return dict(zip((*self.names.split(_NAME_END), LABEL), values, strict=False))


def packed(x: Any, y: Any) -> Any:
    """Like `labelled`, but a run of flat dicts with the same names is then read much sooner."""
    if type(x) is dict and SCALAR_TYPES.issuperset(map(type, values := (*x.values(), y))):
        try:
            names = _NAME_END.join(x)
        except (TypeError, MemoryError):
            return labelled(x, y)
        if names.count(_NAME_END) == len(values) - 2:
            return _Flat(names, values)
    return labelled(x, y)


class FieldPicker:
    """Finds a layout's fields in a mapping."""

    def __init__(self, layout: Layout) -> None:
        self.names = layout.names
        places = {name: place for place, name in enumerate(self.names)}
        self.builder = RowBuilder(layout, places, len(places))
        self._wanted = frozenset(self.names)
        self._get_all = tuple_getter(self.names)
        self._layout = layout
        self._by_key = {layout.key(name): name for name in reversed(self.names)}
        # Each name that is read, and the objects that hold it.
        read = {part for key in self._by_key for part in accumulate(key.split("."), "{}.{}".format)}
        self._unread = {ignored for ignored in layout.ignored if layout.key(ignored) not in read}
        self._strict_keys = {layout.key(f.name) for f in layout.fields if f.rejects_text}
        self._identifier_keys = set(map(layout.key, layout.identifiers))
        self._widened = _IMMUTABLE_TYPES - {np.float32} if layout.identifiers else _IMMUTABLE_TYPES
        self._keys = BoundedCache(layout.key, _CACHE_BYTES)
        self._is_list = BoundedCache(layout.is_list, _CACHE_BYTES)
        self._unknown = BoundedCache(self._unknown_among, _CACHE_BYTES)
        self._run: tuple[str, RowBuilder | None] | None = None  # of the last run's names

    def pick(self, record: Any) -> Picked:
        """The values in the order of `names`, and the names of the unknown fields."""
        if type(record) is Rejection:
            return record, ()
        try:
            if type(record) is dict and len(record) <= MAX_FIELDS:
                flat = SCALAR_TYPES.issuperset(map(type, record.values()))
                if not flat and (flat := self._widened.issuperset(map(type, record.values()))):
                    record = {
                        key: float(value) if type(value) in _NUMPY_FLOATS else value
                        for key, value in record.items()
                    }
                if flat and (picked := self._pick_flat(record)):
                    return picked
            return self._pick_flat(self._flatten(record)) or (reasons.BAD_NAME, ())
        except Unreadable as error:
            return error.rejection, ()
        except MemoryError:
            raise
        except Exception:  # a caller's own mapping or key may raise anything
            return reasons.NOT_AN_OBJECT, ()

    def read_run(self, records: Sequence[Any]) -> Rows | None:
        """What picking each gives, if `packed` made all records, with the same known names."""
        if len(records) < _SHORTEST_RUN or set(map(type, records)) != {_Flat}:
            return None
        names = records[0].names
        if list(map(attrgetter("names"), records)).count(names) < len(records):
            return None
        if self._run is None or self._run[0] != names:
            self._run = names, self._builder_like(records[0])
        if (builder := self._run[1]) is None:
            return None
        return builder.rows(list(map(attrgetter("values"), records)), [()] * len(records))

    def _builder_like(self, record: _Flat) -> RowBuilder | None:
        # A record whose values are their own positions shows where each field is.
        places, unknown = FieldPicker.pick(self, record.named(count()))
        if unknown or isinstance(places, Rejection) or None in places:
            return None
        by_name: dict[str, Any] = dict(zip(self.names, places, strict=True))
        return RowBuilder(self._layout, by_name, len(record.values))

    def _pick_flat(self, record: dict[Any, Any]) -> Picked | None:
        if len(record) == len(self.names):
            try:
                return self._get_all(record), ()
            except KeyError:
                pass
        others = self._unknown[tuple(filterfalse(self._wanted.__contains__, record))]
        if others is None:
            return None
        unknown, respelled = others
        if respelled:
            used = {name: key for key, name in respelled.items() if name not in record}
            record = record | {name: record[key] for name, key in used.items()}
            spare = respelled.keys() - used.values()
            unknown = tuple(sorted([*unknown, *filterfalse(self._layout.ignores, spare)]))
        return tuple(map(record.get, self.names)), unknown

    def _unknown_among(
        self, keys: tuple[Any, ...]
    ) -> tuple[tuple[str, ...], dict[str, str]] | None:
        """The unknown names, and the known name that each other key is a spelling of.

        None if a key cannot serve as a name as it is.
        """
        # Equal keys share this answer, so it must not depend on how a subclass of str prints.
        if not all(isinstance(key, str) and is_valid_name(key) for key in keys):
            return None
        names = sorted(name for name in map(str.__str__, keys) if name not in self._layout.ignored)
        respelled = {name: known for name in names if (known := self._known_as(name))}
        unknown = (name for name in names if name not in respelled)
        return tuple(filterfalse(self._layout.ignores, unknown)), respelled

    def _known_as(self, name: str) -> str | None:
        return self._by_key.get(self._keys[name])

    def _is_one_value(self, name: str, value: Any) -> bool:
        """Of a mapping or a list."""
        if isinstance(value, Mapping) or (known := self._is_list[name]) is False:
            return False
        items = list(islice(value, MAX_FIELDS))
        flat = all(items_inside(item) is None for item in items)
        return known or (flat and are_tags(map(to_scalar, items)))

    def _scalar(self, name: str, value: Any) -> Scalar | np.float32:
        if type(value) is np.float32 and self._keys[name] in self._identifier_keys:
            return value  # its type tells that it may have lost digits
        if isinstance(value, np.timedelta64) and self._layout.notation:
            value = value.astype("m8[us]").item()  # it would print in a unit of its own
        return to_scalar(value)

    def _uncoded(self, name: str, value: Coded) -> Any:
        """Its meaning, unless the model or the settings rely on how it is written."""
        key, written = self._keys[name], value.written
        if isinstance(written, dict):
            relied_on = any(self._known_as(f"{name}.{part}") for part in ("scale", "value"))
        elif key in self._identifier_keys:
            relied_on = True  # under a second spelling, it would be another person or event
        else:
            as_number = not self._layout.notation or key in self._strict_keys
            relied_on = as_number and isinstance(written, int | float)
        return written if relied_on else value.meaning()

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
            if type(value) is Coded:
                value = self._uncoded(name, value)
            if type(value) in SCALAR_TYPES:
                flat[name] = value
            elif name in self._unread:
                pass
            elif (inner := items_inside(value)) is None:
                flat[name] = self._scalar(name, value)
            elif self._is_one_value(name, value):
                items = islice(value, MAX_FIELDS)
                flat[name] = joined(to_scalar(x) for x in items if items_inside(x) is None)
            else:
                allowance = self._add_fields(flat, f"{name}.", inner, depth + 1, allowance)
                if self._keys[name] in self._strict_keys:
                    flat[name] = "not a number"
            allowance -= 1
            if len(flat) > MAX_FIELDS or allowance < 0:
                raise Unreadable(reasons.TOO_MANY_FIELDS)
        return allowance


def is_valid_name(name: str) -> bool:
    """A lone surrogate is not valid: a model that held one could not be written."""
    return len(name) <= MAX_NAME_LENGTH and name.encode(errors="replace").decode() == name


def items_inside(value: object) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, dict | Mapping):
        return value.items()
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return enumerate(value)
    return None
