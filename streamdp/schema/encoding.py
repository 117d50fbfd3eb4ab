"""Which fields a model reads, and the terms that it makes of them."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count, repeat
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdp.limits import MAX_DOCUMENT_BYTES, MAX_FIELDS, MAX_WEIGHTS
from streamdp.privacy.matrix import Integers
from streamdp.schema.fields import KINDS
from streamdp.schema.fields.base import DenseField, Field, SparseField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import PERIODS

F = TypeVar("F", bound=Field)


class Section(NamedTuple, Generic[F]):
    """All the fields of one kind, and where they lie among a record's cells and its terms."""

    kind: type[F]
    fields: tuple[F, ...]
    cells: slice | list[int]  # a list, if the kind is derived
    terms: slice


class Pair(msgspec.Struct, frozen=True):
    """A term that is the product of two fields' terms, each less its centre."""

    terms: tuple[str, str]
    centres: tuple[float, float]

    @property
    def name(self) -> str:
        return "*".join(self.terms)


def stored_fields(encoder: dict[str, Any]) -> list[Field]:
    """Raises ValueError if there are too many, before naming their terms would take all memory."""
    lists = [msgspec.convert(encoder.get(kind.key, ()), list[Any]) for kind in KINDS]
    if max(map(len, lists)) > len(PERIODS) * MAX_FIELDS:
        raise ValueError(f"it has more than {MAX_FIELDS:,} fields")
    fields = [field for kind in KINDS for field in kind.load(encoder)]
    if sum(map(_own_values, fields)) > MAX_WEIGHTS:
        raise ValueError(f"it has more than {MAX_WEIGHTS:,} weights")
    return fields


def fewest_characters(fields: list[Field]) -> int:
    """That the names of their terms take in JSON."""
    shared = max((f.buckets for f in fields if type(f) is HashedField), default=0)
    return 4 * shared + sum((len(field.name) + 4) * _own_values(field) for field in fields)


def _own_values(field: Field) -> int:
    buckets = 0 if type(field) is HashedField else getattr(field, "buckets", 0)
    return buckets or len(getattr(field, "values", ()))


class Encoding:
    """A model's feature map. Two of its fields may share a name.

    It is public, since it is declared or learned from noisy statistics.
    """

    def __init__(
        self,
        fields: Iterable[Field] = (),
        intercept: bool = True,
        pairs: Iterable[Pair] = (),
        reading: int = 1,
    ) -> None:
        """`reading` is the model format by whose rules values and names are parsed.

        A pair, or a derived field, is left out unless all that it is made of is there.
        """
        given = sorted(fields, key=lambda field: KINDS.index(type(field)))
        self.read_fields = tuple(field for field in given if not field.derived)  # a cell for each
        self._cells = {field: cell for cell, field in enumerate(self.read_fields)}
        self._first_cells = {field.name: cell for field, cell in reversed(self._cells.items())}
        self.fields = tuple(field for field in given if field.name in self._first_cells)
        self.intercept, self.reading = intercept, reading
        self.names = list(dict.fromkeys(field.name for field in self.fields))
        self.terms: list[str] = []
        self._sections: list[Section[Any]] = []
        self._of_kind: dict[type, tuple[Any, ...]] = {}
        self._terms_of: dict[Field, Integers] = {}
        for kind in KINDS:
            if alike := self._exactly(kind):
                first_term = len(self.terms)
                self.terms += kind.term_names(alike)
                at = list(map(self.cell_of, alike))
                cells = at if kind.derived else slice(at[0], at[-1] + 1)
                self._sections.append(
                    Section(kind, alike, cells, slice(first_term, len(self.terms)))
                )
        self._field_terms = len(self.terms)
        self.pairs = tuple(pair for pair in pairs if set(pair.terms) <= self.index.keys())
        self.pair_terms = slice(len(self.terms), len(self.terms) + len(self.pairs))
        self.terms += [pair.name for pair in self.pairs] + ["(intercept)"] * intercept
        self.size = len(self.terms)

    @cached_property
    def index(self) -> dict[str, int]:
        """The position of each field's term, by its name. Pairs and the intercept are left out."""
        return dict(zip(self.terms, range(self._field_terms), strict=False))

    @property
    def model_format(self) -> int:
        """The oldest model format that can hold this encoding."""
        return max([self.reading, 2 * bool(self.pairs), *(f.model_format for f in self.fields)])

    @cached_property
    def factors(self) -> Integers:
        """Pairs × 2: the terms that each pair multiplies."""
        places = [self.index[term] for pair in self.pairs for term in pair.terms]
        return np.array(places, np.int64).reshape(-1, 2)

    @cached_property
    def trends(self) -> Integers:
        """The index of each number's trend, which is its first term."""
        return np.array([self.terms_of(field)[0] for field in self.of(NumberField)], np.int64)

    @cached_property
    def value_sets(self) -> list[Integers]:
        """The terms of each sparse field. Buckets that fields share come once."""
        sets = map(self.terms_of, self.of(SparseField))
        return list({terms[0]: terms for terms in sets if len(terms)}.values())

    @cached_property
    def is_bucket(self) -> NDArray[np.bool_]:
        """For each term, whether it is of a sparse field."""
        found = np.zeros(self.size, np.bool_)
        for *_, terms in self.sections(SparseField):
            found[terms] = True
        return found

    @cached_property
    def named(self) -> dict[str, list[Field]]:
        named: dict[str, list[Field]] = {name: [] for name in self.names}
        for field in self.fields:
            named[field.name].append(field)
        return named

    def cell_of(self, field: Field) -> int:
        return self._first_cells[field.name] if field.derived else self._cells[field]

    def terms_of(self, field: Field) -> Integers:
        if type(field) is HashedField:  # all of them share their buckets
            field = HashedField("", field.buckets)
        if field not in self._terms_of:
            names, index = field.term_names([field]), self._index_by_kind[type(field)]
            self._terms_of[field] = np.fromiter(map(index.__getitem__, names), np.int64)
        return self._terms_of[field]

    @cached_property
    def _index_by_kind(self) -> dict[type, dict[str, int]]:
        """A raw field may have the name of another kind's term, such as colour=red."""
        return {
            kind: dict(zip(self.terms[terms], count(terms.start)))
            for kind, *_, terms in self._sections
        }

    def of(self, kind: type[F]) -> tuple[F, ...]:
        if kind not in self._of_kind:
            self._of_kind[kind] = tuple(field for field in self.fields if isinstance(field, kind))
        return self._of_kind[kind]

    def _exactly(self, kind: type[F]) -> tuple[F, ...]:
        return tuple(field for field in self.of(kind) if type(field) is kind)

    def sections(self, kind: type[F]) -> Iterator[Section[F]]:
        """Return the sections of this kind and of its subclasses."""
        return (section for section in self._sections if issubclass(section.kind, kind))

    @property
    def is_raw(self) -> bool:
        """Whether every field is taken as it is, as in the 2013 method."""
        return all(field.unscaled for field in self.fields)

    @property
    def names_to_scale(self) -> list[str]:
        return [field.name for field in self.of(DenseField) if field.needs_scale]

    def sources_in(self, older: "Encoding") -> Integers:
        """For each term, its index in an older encoding, or −1. No index comes twice."""
        if self.terms == older.terms:
            return np.arange(self.size)
        before = dict(zip(older.terms, count()))
        return np.fromiter(map(before.pop, self.terms, repeat(-1)), np.int64, self.size)

    def to_json_value(self) -> dict[str, Any]:
        """Return a document's `encoder`. Keys that format 1 lacks are left out if empty."""
        kinds = [kind for kind in KINDS if kind.first_format == 1 or self._exactly(kind)]
        parts = [kind.dump(self._exactly(kind)) for kind in kinds]
        parts += [{"pairs": self.pairs} if self.pairs else {}, {"intercept": self.intercept}]
        parts += [{"reading": self.reading} if self.reading > 1 else {}]
        return {key: value for part in parts for key, value in part.items()}

    @classmethod
    def from_json_value(cls, value: Any) -> "Encoding":
        stored = msgspec.convert(value, dict[str, Any])
        fields = stored_fields(stored)
        if fewest_characters(fields) > MAX_DOCUMENT_BYTES:
            raise ValueError("it has too many terms")
        pairs = msgspec.convert(stored.get("pairs", ()), tuple[Pair, ...])
        intercept = msgspec.convert(stored.get("intercept", True), bool)
        return cls(fields, intercept, pairs, msgspec.convert(stored.get("reading", 1), int))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoding) and self.to_json_value() == other.to_json_value()

    def __hash__(self) -> int:
        return hash(self.fields)
