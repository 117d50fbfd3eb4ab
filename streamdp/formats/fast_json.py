"""The fast reader for JSON: a parser made for the records that have one sample's keys.

A record that fits has the sample's unknown fields, and is within the same limits.
"""

import math
import re
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import astuple

from streamdp.formats.columns import tuple_getter
from streamdp.formats.mappings import is_valid_name
from streamdp.formats.two_speed import FastReader
from streamdp.limits import MAX_FIELDS, MAX_NESTING
from streamdp.schema.layout import Layout
from streamdp.values.scalars import Scalar

_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')  # msgspec takes no such key


class _Unsuitable(Exception):
    pass


def fast_json_reader(
    sample: dict[str, Any], unknown: tuple[str, ...], layout: Layout
) -> FastReader | None:
    """`unknown` is what the plain reader found in the sample."""
    wanted = layout.names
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
    decode = msgspec.json.Decoder(record).decode
    return FastReader(lambda lines: map(values, map(decode, lines)), unknown)


class _StructMaker:
    def __init__(self, layout: Layout) -> None:
        self.paths: dict[str, str] = {}  # the attributes that lead to each dotted name
        self._wanted = set(layout.names)
        self._numbers = layout.number_names
        self._layout, self._lists = layout, layout.list_names
        self._known = set(map(layout.key, self._wanted))

    def struct(self, sample: Any, prefix: str = "", path: str = "") -> type[msgspec.Struct]:
        if path.count(".") >= MAX_NESTING:
            raise _Unsuitable
        is_array = isinstance(sample, list)
        # Such an array would be one value if it held text, so no record that fits may hold any.
        numbers_only = is_array and self._layout.is_list(prefix[:-1]) is None
        if numbers_only and any(isinstance(item, str) for item in sample):
            raise _Unsuitable  # the records that fit would have other unknown names than it
        keys = {}
        fields: list[Any] = []
        for place, (key, value) in enumerate(enumerate(sample) if is_array else sample.items()):
            attribute, name = f"f{place}", f"{prefix}{key}"
            self._note(name, path + attribute)
            keys[attribute] = str(key)
            if not isinstance(value, dict if name in self._lists else dict | list):
                scalar = (
                    (float | bool | None,) if numbers_only else self._scalar_field(name, is_array)
                )
                fields.append((attribute, *scalar))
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
        usable = is_valid_name(name) and not _NEEDS_ESCAPE.search(name)
        respelled = name not in self._wanted and self._layout.key(name) in self._known
        if not usable or respelled or name in self.paths or len(self.paths) >= MAX_FIELDS:
            raise _Unsuitable
        self.paths[name] = path

    def _scalar_field(self, name: str, in_array: bool) -> tuple[Any, ...]:
        """The type, and a default unless the field's absence would change the unknown names."""
        is_number = name in self._numbers
        kind: Any = float | str | bool | None if is_number else Scalar
        if name in self._lists:
            kind |= tuple[Scalar, ...]
        if in_array or not (name in self._wanted or self._layout.ignores(name)):
            return (kind,)
        return kind, math.nan if is_number else None
