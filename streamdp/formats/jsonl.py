"""Reads records that are each one JSON object."""

from collections.abc import Sequence
from itertools import filterfalse
from math import inf
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import astuple

from streamdp.formats.base import Rejection, Rows
from streamdp.formats.caches import PerLayout
from streamdp.formats.json_text import NEEDS_ESCAPE, parse_object
from streamdp.formats.mappings import FieldPicker
from streamdp.formats.reasons import Unreadable
from streamdp.formats.rows import tuple_getter
from streamdp.formats.templates import LinePicker, Template
from streamdp.limits import MAX_FIELDS, MAX_NESTING, MAX_PATH_CHARACTERS
from streamdp.schema.layout import Layout
from streamdp.values.names import holders_of
from streamdp.values.scalars import Scalar
from streamdp.values.words import are_tags, joined

_NO_TEXT = int | float | bool | None


class JsonDecoder:
    """A Decoder whose payloads are bytes. None is a Kafka tombstone."""

    header = None

    def __init__(self) -> None:
        self._reader = PerLayout(_JsonReader)

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        reader = self._reader(layout)
        return reader.builder.rows(*reader.lines.pick_all(payloads))

    def open(self, payload: Any) -> dict[str, Any] | Rejection:
        return parse_object(payload)


class _Unsuitable(Exception):
    """How such records are read may depend on more than their keys and types."""


class _JsonReader(FieldPicker):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._order: dict[str | None, float] = {name: i for i, name in enumerate(self.names)}
        self.lines = LinePicker(lambda line: self.pick(parse_object(line)), self._template_like)

    def _template_like(self, line: bytes) -> Template | None:
        """A msgspec Struct with the line's keys, and with those of the layout that it lacks."""
        sample: Any = parse_object(line)
        roles, paths = self.matcher.roles, dict[str, str]()
        try:
            held = {roles[name].known_as for name in self.flattener.flatten(sample)}
            for name in filterfalse(held.__contains__, self.names):
                _add_absent(sample, name)
            record, _ = self._struct(sample, "", "", paths)
        except (_Unsuitable, Unreadable, UnicodeError):
            return None
        if sum(map(len, paths)) > MAX_PATH_CHARACTERS:
            return None
        leaves = tuple(name for name, path in paths.items() if path)
        match, known = self.matcher.matches[leaves], sum(bool(roles[x].known_as) for x in leaves)
        if not (match and known == len(match.sources) == len(self.names)):
            return None  # which of two spellings counts would depend on which a record holds
        wanted = [paths[match.sources[name]] for name in self.names]
        is_flat = wanted == list(record.__struct_fields__)
        values = astuple if is_flat else tuple_getter(wanted, attrgetter)
        decode = msgspec.json.Decoder(record).decode
        return Template(lambda lines: map(values, map(decode, lines)), match.unknown)

    def _struct(
        self, sample: Any, prefix: str, path: str, paths: dict[str, str]
    ) -> tuple[type[msgspec.Struct], bool]:
        """And whether it may be absent. `paths` gets the attributes that lead to each scalar."""
        is_array, roles = isinstance(sample, list), self.matcher.roles
        items = [(str(key), x) for key, x in (enumerate(sample) if is_array else sample.items())]
        if not is_array:  # a flat record's values then need no picking
            items.sort(key=lambda item: self._order.get(roles[prefix + item[0]].known_as, inf))
        # Text would make such an array one value, and objects would be pooled.
        of_numbers = is_array and roles[prefix[:-1]].is_list is None
        fields: list[Any] = []
        in_doubt: list[str] = []
        for place, (key, value) in enumerate(items):
            attribute, role = f"f{place}", roles[name := prefix + key]
            is_full = len(paths) >= MAX_FIELDS or path.count(".") >= MAX_NESTING
            if is_full or name in paths or NEEDS_ESCAPE.search(key):
                raise _Unsuitable
            kind: Any = _NO_TEXT if role.is_holder or of_numbers else Scalar
            is_open = role.is_list is None and isinstance(value, list) and are_tags(value)
            if kind is Scalar and (role.is_unread or role.is_list or is_open):
                kind |= tuple[str, ...]
                in_doubt += [attribute] * (is_open and not role.is_unread)
            if _fits(value, kind):
                paths[name], default = path + attribute, None
                is_optional = role.known_as or role.is_ignored or not self.layout.list_unknown
            elif isinstance(value, dict | list) and not (role.known_as or of_numbers):
                paths[name] = ""
                kind, is_optional = self._struct(value, f"{name}.", f"{path}{attribute}.", paths)
                default = msgspec.field(default_factory=kind)
            else:
                raise _Unsuitable
            fields.append((attribute, kind, default)[: 3 if is_optional and not is_array else 2])
        struct = msgspec.defstruct(
            "Record",
            fields,
            rename={f"f{place}": key for place, (key, _) in enumerate(items)},
            namespace={"__post_init__": lambda x: _join_tags(x, in_doubt)} if in_doubt else None,
            kw_only=True,
            array_like=is_array,
            forbid_unknown_fields=True,
            gc=False,
        )
        return struct, all(len(field) == 3 for field in fields)


def _join_tags(struct: msgspec.Struct, attributes: list[str]) -> None:
    """A list that its items show to be no tags has other names, and so does not fit."""
    for attribute in attributes:
        if type(items := getattr(struct, attribute)) is tuple:
            if not are_tags(items):
                raise ValueError
            setattr(struct, attribute, joined(items))


def _fits(value: Any, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True


def _add_absent(sample: dict[str, Any], name: str) -> None:
    """To the innermost object that could hold it."""
    for holder in holders_of(name):
        if isinstance(sample.get(holder), dict):
            _add_absent(sample[holder], name[len(holder) + 1 :])
            return
    sample.setdefault(name)
