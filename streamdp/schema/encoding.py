"""Which fields a model reads, and the terms that it makes of them."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from streamdp.privacy.matrix import Integers
from streamdp.schema.fields import KINDS
from streamdp.schema.fields.base import DenseField, Field

F = TypeVar("F", bound=Field)


class Section(NamedTuple, Generic[F]):
    """All the fields of one kind, and where they lie among a record's cells and its terms."""

    kind: type[F]
    fields: tuple[F, ...]
    cells: slice
    terms: slice


class Encoding:
    """Public: declared, or learned from noisy statistics. Two fields may share a name."""

    def __init__(self, fields: Iterable[Field] = (), intercept: bool = True) -> None:
        self.fields = tuple(sorted(fields, key=lambda field: KINDS.index(type(field))))
        self.intercept = intercept
        self.names = list(dict.fromkeys(field.name for field in self.fields))
        self.terms: list[str] = []
        self._sections: list[Section[Any]] = []
        first_cell = 0
        for kind in KINDS:
            if alike := self.of(kind):
                first_term = len(self.terms)
                self.terms += kind.term_names(alike)
                cells = slice(first_cell, first_cell := first_cell + len(alike))
                self._sections.append(
                    Section(kind, alike, cells, slice(first_term, len(self.terms)))
                )
        self.terms += ["(intercept)"] * intercept
        self.size = len(self.terms)

    def of(self, kind: type[F]) -> tuple[F, ...]:
        return tuple(field for field in self.fields if isinstance(field, kind))

    def sections(self, kind: type[F]) -> Iterator[Section[F]]:
        """Of this kind, or of the kinds below it."""
        return (section for section in self._sections if issubclass(section.kind, kind))

    @property
    def names_to_scale(self) -> list[str]:
        return [field.name for field in self.of(DenseField) if field.needs_scale]

    def sources_in(self, older: "Encoding") -> Integers:
        """For each term, its index in an older encoding, or −1. No index comes twice."""
        before = {term: index for index, term in enumerate(older.terms)}
        return np.array([before.pop(term, -1) for term in self.terms], np.int64)

    def to_json_value(self) -> dict[str, Any]:
        parts = [kind.dump(self.of(kind)) for kind in KINDS] + [{"intercept": self.intercept}]
        return {key: value for part in parts for key, value in part.items()}

    @classmethod
    def from_json_value(cls, value: Any) -> "Encoding":
        stored = msgspec.convert(value, dict[str, Any])
        fields = [field for kind in KINDS for field in kind.load(stored)]
        return cls(fields, msgspec.convert(stored.get("intercept", True), bool))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoding) and self.to_json_value() == other.to_json_value()

    def __hash__(self) -> int:
        return hash(self.fields)
