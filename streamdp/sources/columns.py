"""Matches the names that the settings or a model give to the columns of a table."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from streamdp.errors import SettingsError
from streamdp.limits import MAX_FIELDS, MAX_NAME_LENGTH
from streamdp.schema.document import Document
from streamdp.schema.fields.base import SparseField
from streamdp.schema.fields.times import TimeField
from streamdp.values.names import holders_of, loose_key
from streamdp.values.scalars import name_key

_NAMES_SHOWN = 5


class Wanted(NamedTuple):
    """Names that are public, because the user or a model gave them."""

    required: tuple[str, ...] = ()  # of a table. Among several parts, one that has it is enough
    keys: tuple[str, ...] = ()  # those of them that every part must have, such as the label
    optional: tuple[str, ...] = ()
    is_scored: bool = False  # then no other column is read, and no line need take a slot
    numbers: frozenset[str] = frozenset()  # of a model: what it reads as numbers or times alone

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.required, *self.optional)))


def wanted_by(model: Document, leading: Sequence[str], also: Sequence[str] = ()) -> Wanted:
    """A table must have the `leading` fields, on which the model relies most."""
    encoding = model.encoder
    numbers = {field.name for field in encoding.fields if field.numeric or type(field) is TimeField}
    numbers -= {field.name for field in encoding.of(SparseField) if not field.is_muted}
    return Wanted(tuple(leading), (), (*encoding.names, *also), True, frozenset(numbers))


def holders(names: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    """For each name that a column holds: that name, or the object's whose JSON the column is."""
    keys = {loose_key(column) for column in columns if column}
    return {
        name: holder
        for name in names
        for holder in (*holders_of(name), name)
        if loose_key(holder) in keys
    }


def missing(names: Collection[str], columns: Iterable[str]) -> list[str]:
    held = holders(names, columns)
    return [name for name in names if name not in held]


def describe(names: Sequence[str], label: str | None) -> str:
    if not names:
        return "two columns"
    if label in names:
        return f"the label column {label!r}"
    shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"the column{'s' * (len(names) > 1)} {shown}{more}"


def numbered(cells: Sequence[str]) -> list[str]:
    """The second column that is named `a` is `a (2)`."""
    taken, counts, names = set(cells), Counter[str](), []
    for cell in cells:
        name = cell
        counts[cell] += 1
        while cell and counts[cell] > 1 and (name := f"{cell} ({counts[cell]})") in taken:
            counts[cell] += 1
        names.append(name)
    return names


def column_names(cells: Sequence[str], wanted: Wanted, ignored: Collection[str]) -> tuple[str, ...]:
    """Distinct, and spelled as they were given. A column that is not read has an empty name."""
    if sum(map(bool, cells)) > MAX_FIELDS:
        raise SettingsError(f"the input has more than {MAX_FIELDS} columns; remove some")
    declared, spelled = {*wanted.names, *ignored}, list(cells)
    for key, given in (name_key, declared), (loose_key, {*wanted.names}):
        spellings = {key(name): name for name in sorted(given.difference(spelled))}
        spelled = [c if c in declared or not c else spellings.get(key(c), c) for c in spelled]
    names = numbered(spelled)
    for place, (cell, name) in enumerate(zip(spelled, names, strict=True)):
        if len(name) > MAX_NAME_LENGTH:
            raise SettingsError(
                f"the name of column {place + 1} is over {MAX_NAME_LENGTH} characters; shorten it"
            )
        if name != cell and cell in ignored and cell not in wanted.required:
            names[place] = ""
        elif name != cell and cell in declared and name not in declared:
            raise SettingsError(
                f"columns {spelled.index(cell) + 1} and {place + 1} have the same name, "
                f"{cell!r}, and either may be the one that is meant; rename one"
            )
    return tuple(names)


def union(headers: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Each name once, as the first header that has it spells it."""
    names, known = list[str](), set[str]()
    for header in headers:
        keys = {name: loose_key(name) for name in header if name}
        counts = Counter(keys.values())  # two spellings in one header are two fields
        names += [name for name, key in keys.items() if key not in known or counts[key] > 1]
        known.update(counts)
    return tuple(dict.fromkeys(names))
