"""The fast path for JSON: a parser made for the records that have one sample's keys.

A record that fits has the sample's unknown fields and is within the same limits, so it gives just
what the plain path would. The choice of sample can change only the speed.
"""

import math
import re
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from streamdp.limits import MAX_FIELDS, MAX_NESTING
from streamdp.records.layout import Layout
from streamdp.records.mappings import is_ignored, is_valid_name
from streamdp.records.rows import names_to_read, number_names, tuple_getter
from streamdp.records.values import Scalar

_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')  # msgspec takes no such key


class Shape(NamedTuple):
    decode: Callable[[bytes], Any]  # raises if the record does not fit
    values: Callable[[Any], tuple[Any, ...]]  # in the order of names_to_read
    unknown: tuple[str, ...]


class _Unsuitable(Exception):
    pass


def shape_like(sample: dict[str, Any], unknown: tuple[str, ...], layout: Layout) -> Shape | None:
    """`unknown` is what the plain path found in the sample."""
    wanted = names_to_read(layout)
    try:
        survey = _StructMaker(layout)
        survey.struct(sample)
        # A field that the sample lacks may come in another record. Those wanted go first.
        absent = {name: None for name in (*wanted, *layout.ignored) if name not in survey.paths}
        fields = sample | absent
        fields = {name: fields[name] for name in wanted if name in fields} | fields
        maker = _StructMaker(layout)
        record = maker.struct(fields)
    except _Unsuitable:
        return None
    paths = [maker.paths[name] for name in wanted]
    is_flat = paths == list(record.__struct_fields__)
    values = astuple if is_flat else tuple_getter(paths, attrgetter)
    return Shape(msgspec.json.Decoder(record).decode, values, unknown)


def flat_parser(names: Sequence[str], types: Sequence[type]) -> Callable[[bytes], Any] | None:
    """Takes only the objects that have exactly these keys, with values of these types."""
    if len(names) > MAX_FIELDS or not all(map(_is_usable, names)):
        return None
    keys = {f"f{place}": name for place, name in enumerate(names)}
    fields = list(zip(keys, types, strict=True))
    record = msgspec.defstruct("Record", fields, rename=keys, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(record).decode


def _is_usable(name: str) -> bool:
    return is_valid_name(name) and not _NEEDS_ESCAPE.search(name)


class _StructMaker:
    def __init__(self, layout: Layout) -> None:
        self.paths: dict[str, str] = {}  # the attributes that lead to each dotted name
        self._wanted = set(names_to_read(layout))
        self._numbers = number_names(layout)
        self._ignored = layout.ignored

    def struct(self, sample: Any, prefix: str = "", path: str = "") -> type[msgspec.Struct]:
        if path.count(".") >= MAX_NESTING:
            raise _Unsuitable
        is_array = isinstance(sample, list)
        keys = {}
        fields: list[Any] = []
        for place, (key, value) in enumerate(enumerate(sample) if is_array else sample.items()):
            attribute, name = f"f{place}", f"{prefix}{key}"
            self._note(name, path + attribute)
            keys[attribute] = str(key)
            if not isinstance(value, dict | list):
                fields.append((attribute, *self._scalar_field(name, is_array)))
            elif name in self._wanted:
                raise _Unsuitable
            else:
                fields.append((attribute, self.struct(value, f"{name}.", f"{path}{attribute}.")))
        return msgspec.defstruct(
            "Record",
            fields,
            rename=keys,
            kw_only=True,
            array_like=is_array,
            forbid_unknown_fields=True,
            gc=False,
        )

    def _note(self, name: str, path: str) -> None:
        if not _is_usable(name) or name in self.paths or len(self.paths) >= MAX_FIELDS:
            raise _Unsuitable
        self.paths[name] = path

    def _scalar_field(self, name: str, in_array: bool) -> tuple[Any, ...]:
        """The type, and a default unless the field's absence would change the unknown names."""
        is_number = name in self._numbers
        kind = float | str | bool | None if is_number else Scalar
        if in_array or not (name in self._wanted or is_ignored(name, self._ignored)):
            return (kind,)
        return kind, math.nan if is_number else None
