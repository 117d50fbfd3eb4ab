"""Gives each value in a nested record a dotted name. docs/input.md shows the rules."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import filterfalse, islice
from operator import length_hint
from typing import Any

import numpy as np

from streamdp.formats import reasons
from streamdp.formats.coded import Coded
from streamdp.formats.json_text import parse_embedded
from streamdp.formats.matching import LOOSE, Matcher, Role
from streamdp.formats.reasons import Unreadable
from streamdp.limits import MAX_FIELDS, MAX_NAMES, MAX_NESTING, MAX_PATH_CHARACTERS, MAX_VALUES
from streamdp.schema.fields.times import TimeField
from streamdp.schema.layout import Layout
from streamdp.schema.shapes import ShapeProbe
from streamdp.values.names import EACH, SUM
from streamdp.values.notation import read_number
from streamdp.values.scalars import EXACT_IN_FLOAT, canonical_text, may_have_lost_digits, to_scalar
from streamdp.values.words import are_tags, joined

# Values of these types need no conversion: if two are equal, they give the same cell.
SCALAR_TYPES = frozenset({float, int, str, bool, type(None)})

Items = Iterable[tuple[Any, Any]]


def items_inside(value: object) -> Items | None:
    if isinstance(value, dict | Mapping):
        return value.items()
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return enumerate(value)
    return None


def _is_gap(value: Any) -> bool:
    return value is None or value != value


def _is_nested(value: object) -> bool:
    return type(value) not in SCALAR_TYPES and items_inside(value) is not None


def is_filler(value: Any) -> bool:
    """Whether it is missing, zero or false, as a frame puts where its row had nothing."""
    if type(value) in (float, int, bool):
        return not value or value != value
    return canonical_text(value) in (None, "0")


class Allowance:
    """Bounds the work on one record, whose objects may be empty, or shared many times over."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._values = self._path_characters = 0

    def note(self, name: str, prefix: str) -> None:
        """A new name is slow to match, and a short record can repeat a long prefix many times."""
        if name not in self._names:
            self._names.add(name)
            self._path_characters += len(prefix)
            if len(self._names) > MAX_NAMES:
                raise Unreadable(reasons.TOO_MANY_FIELDS)
            if self._path_characters > MAX_PATH_CHARACTERS:
                raise Unreadable(reasons.LONG_PATHS)

    def spend(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise Unreadable(reasons.TOO_MANY_VALUES)


class Flattener:
    def __init__(self, layout: Layout, matcher: Matcher) -> None:
        self._notation, self._roles = layout.notation, matcher.roles
        self._identifiers, self._opened = layout.identifiers, set(layout.json_names)
        self._strict = {field.name for field in layout.fields if field.rejects_text}
        self._times = {f.name for f in layout.fields if isinstance(f, TimeField | ShapeProbe)}

    def flatten(self, record: Any) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        self._add(flat, "", record, 1, Allowance())
        return flat

    def is_one_value(self, name: str, values: Any) -> bool:
        """Whether a list is tags."""
        if (known := self._roles[name].is_list) is not None:
            return known
        items = list(islice(values, MAX_FIELDS))
        return not any(map(_is_nested, items)) and are_tags(items)

    def is_pooled(self, name: str, values: Any) -> bool:
        """Whether a list holds objects whose positions mean nothing, as the lines of an order."""
        has_objects = any(isinstance(item, Mapping) for item in islice(values, MAX_FIELDS))
        return has_objects and self._roles[name].is_list is not False

    def _add(
        self, flat: dict[str, Any], prefix: str, holder: Any, depth: int, allowance: Allowance
    ) -> None:
        if depth > MAX_NESTING:
            raise Unreadable(reasons.TOO_DEEP)
        if (size := length_hint(holder)) > MAX_FIELDS:
            raise Unreadable(reasons.TOO_MANY_FIELDS)
        allowance.spend(size)
        items = items_inside(holder) if prefix else holder.items()  # a list is no record
        for key, value in items or ():
            name = prefix + (str.__str__(key) if isinstance(key, str) else str(key))
            allowance.note(name, prefix)
            role = self._roles[name]
            if type(value) is Coded:
                value = self._uncoded(name, role, value)
            if type(value) in SCALAR_TYPES:
                if name not in flat or not _is_gap(value):  # a frame may have put it there
                    flat[name] = value
                if role.is_holder and type(value) is str and self._notation:
                    self._open(flat, name, depth, allowance)
            elif role.is_unread:
                pass
            elif type(value) is not dict and items_inside(value) is None:
                flat[name] = self._scalar(role, value)
            else:
                self._add_inner(flat, name, value, depth + 1, allowance)
            if len(flat) > MAX_FIELDS:
                raise Unreadable(reasons.TOO_MANY_FIELDS)

    def _add_inner(
        self, flat: dict[str, Any], name: str, value: Any, depth: int, allowance: Allowance
    ) -> None:
        role, is_object = self._roles[name], isinstance(value, dict | Mapping)
        if is_object and role.known_as and self._is_wrapper(name, value):
            pass
        elif role.known_as in self._strict:
            flat[name] = reasons.NOT_A_NUMBER
        elif is_object and role.is_list:
            keys = (key for key, x in islice(value.items(), MAX_FIELDS) if not is_filler(x))
            flat[name] = joined(keys)
        if not is_object and self.is_one_value(name, value):
            items = list(islice(value, MAX_FIELDS))
            objects = list(filter(_is_nested, items))
            allowance.spend(len(items) + sum(map(length_hint, objects)))
            inside = (x for each in objects if isinstance(each, Mapping) for x in each.values())
            texts = (x for x in inside if isinstance(x, str) and read_number(x, None) is None)
            flat[name] = joined(filterfalse(_is_nested, items)) or joined(texts)
            if not (role.is_list and role.is_holder):
                return
        if is_object or not self.is_pooled(name, value):
            self._add(flat, f"{name}.", value, depth, allowance)
        else:
            self._pool(flat, name, value, depth, allowance)

    def _pool(
        self, flat: dict[str, Any], name: str, objects: Any, depth: int, allowance: Allowance
    ) -> None:
        """Each key's texts and whole numbers, which may be ids, are tags. Its numbers add up."""
        pooled: dict[str, list[Any]] = {}
        prefix = f"{name}.{EACH}."
        if len(objects) > MAX_FIELDS:
            raise Unreadable(reasons.TOO_MANY_FIELDS)
        allowance.spend(len(objects))
        for each in (each for each in objects if isinstance(each, Mapping)):
            own: dict[str, Any] = {}
            self._add(own, prefix, each, depth + 1, allowance)
            for key, value in own.items():
                pooled.setdefault(key, []).append(value)
        allowance.spend(len(pooled))  # each list around this one pools them again
        for key, values in pooled.items():
            numbers = [read_number(value, self._notation) for value in values]
            if amounts := [x for x in numbers if x is not None and not math.isnan(x)]:
                flat[f"{name}.{SUM}.{key.removeprefix(prefix)}"] = sum(amounts)
            if tags := [v for v, x in zip(values, numbers, strict=True) if x is None or x % 1 == 0]:
                flat[key] = joined(tags)

    def _open(self, flat: dict[str, Any], name: str, depth: int, allowance: Allowance) -> None:
        """JSON in a text gives the fields that the record has in no other way."""
        if (parsed := parse_embedded(flat[name])) is None:
            return
        opened: dict[str, Any] = {}
        with suppress(Unreadable):
            self._add_inner(opened, name, parsed, depth + 1, allowance)
            if (known := self._roles[name].known_as) is None or known in self._opened:
                del flat[name]
            flat.update({key: x for key, x in opened.items() if _is_gap(flat.get(key))})

    def _is_wrapper(self, name: str, value: Mapping[Any, Any]) -> bool:
        known = self._roles[name].known_as
        return len(value) == 1 and self._roles[f"{name}.{next(iter(value))}"].known_as == known

    def _scalar(self, role: Role, value: Any) -> Any:
        if type(value) is np.float32 and role.known_as in self._identifiers:
            # It loses digits sooner than a float does, which only its type can tell.
            return float(EXACT_IN_FLOAT if may_have_lost_digits(value) else value)
        if isinstance(value, np.timedelta64) and self._notation:
            value = value.astype("m8[us]").item()  # it would print in a unit of its own
        return to_scalar(value)

    def _uncoded(self, name: str, role: Role, value: Coded) -> Any:
        """Its meaning, unless the model or the settings rely on how it is written."""
        if isinstance(written := value.written, dict):
            parts = (self._roles[f"{name}.{part}"] for part in ("scale", "value"))
            relied_on = any(part.known_as and part.closeness > LOOSE for part in parts)
        elif role.known_as in self._identifiers:
            relied_on = True  # under a second spelling, it would be another person or event
        else:
            as_number = not self._notation or role.known_as in self._strict
            as_number |= value.is_time and role.known_as not in self._times
            relied_on = as_number and isinstance(written, int | float)
        return written if relied_on else value.meaning()
