"""What to read from each record."""

import re
from dataclasses import dataclass
from functools import cached_property

from streamdp.schema.fields.base import Field
from streamdp.values.names import dotted_key
from streamdp.values.notation import Notation
from streamdp.values.scalars import name_key

_POSITION = re.compile(r"\.[0-9]+(?=\.|$)")

LABEL = "(label)"  # stands for a label that Python gives beside the record


@dataclass(frozen=True)
class Layout:
    """A decoder's instructions. They are public, being made from settings and noisy statistics."""

    fields: tuple[Field, ...]  # each gives one cell
    label: str | None = None  # None when scoring: every readable record gets label 0
    classes: tuple[str, ...] | None = None  # None for true/false, 1/0, 1/-1 or yes/no
    person: str | None = None
    ignored: frozenset[str] = frozenset()
    list_unknown: bool = False
    # With a notation, all formats read values and names alike. None keeps to model format 1.
    notation: Notation | None = None
    event_id: str | None = None
    # Their unreadable values are missing, and reject nothing.
    forgiven: frozenset[str] = frozenset()

    @property
    def identifiers(self) -> tuple[str, ...]:
        """The names whose values decide whether a slot counts, and so must be read exactly."""
        return tuple(name for name in (self.person, self.event_id) if name is not None)

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that is read: the fields, the label and the identifiers."""
        names = [*(field.name for field in self.fields), self.label, *self.identifiers]
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def number_names(self) -> set[str]:
        """The names that are read only as numbers, so that a parser may make a float at once."""
        numbers = {field.name for field in self.fields if field.numeric}
        others = {field.name for field in self.fields if not field.numeric}
        return numbers - others - {self.label, *self.identifiers}

    @property
    def list_names(self) -> set[str]:
        """The names that are read only as words or tags, so that any list is one value."""
        lists = {field.name for field in self.fields if field.many}
        others = {field.name for field in self.fields if not (field.many or field.holds_json)}
        return lists - others - {self.label, *self.identifiers}

    @property
    def json_names(self) -> list[str]:
        """The names whose texts hold fields of their own."""
        return [field.name for field in self.fields if field.holds_json]

    def is_vector(self, name: str) -> bool:
        """Whether a list under this name is the fields NAME.0, NAME.1 and on, whatever it holds."""
        return not self.notation or self.key(name) in self._vector_keys

    def key(self, name: str) -> str:
        """Return the key by which names are matched."""
        return name_key(name) if self.notation else name

    def ignores(self, name: str) -> bool:
        """Whether the name, or an object that holds it, is ignored."""
        if not self.ignored:
            return False
        return f"{self._dotted_key(name)}.".startswith(self._ignored_keys)

    def _dotted_key(self, name: str) -> str:
        return dotted_key(name) if self.notation else name

    @cached_property
    def _vector_keys(self) -> set[str]:
        keys = map(self.key, (*self.names, *self.ignored))
        return {key[: found.start()] for key in keys for found in _POSITION.finditer(key)}

    @cached_property
    def _ignored_keys(self) -> tuple[str, ...]:
        return tuple(f"{self._dotted_key(name)}." for name in self.ignored)
