"""Which fields a model reads, and the terms that it makes of them."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamdp.records.layout import Column, Kind

DEGREES = (2, 3, 4, 5)  # of the Chebyshev curves that follow a number's trend
TERMS_PER_NUMBER = 1 + len(DEGREES)


class NumberField(Struct, frozen=True):
    name: str
    centre: float = 0.0
    scale: float = 1.0
    bounded: bool = False  # centre ± scale are declared bounds
    declared: bool = False  # text rejects the record, where it would otherwise be missing


class ListedField(Struct, frozen=True):
    name: str
    values: tuple[str, ...]


class HashedField(Struct, frozen=True):
    name: str
    text_only: bool = False  # its numbers belong to a NumberField of the same name
    muted: bool = False  # its values hardly repeat, as in an id, so it adds nothing


class Encoding(Struct, frozen=True):
    """Public: declared, or learned from noisy statistics. Terms follow the order below."""

    raw: tuple[str, ...] = ()
    numbers: tuple[NumberField, ...] = ()
    listed: tuple[ListedField, ...] = ()
    hashed: tuple[HashedField, ...] = ()
    buckets: int = 0
    intercept: bool = True

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(column.name for column in self.columns()))

    @property
    def size(self) -> int:
        listed = sum(len(field.values) for field in self.listed)
        numbers = TERMS_PER_NUMBER * len(self.numbers)
        return len(self.raw) + numbers + listed + self.buckets + self.intercept

    @property
    def number_terms(self) -> slice:
        """All the trends, then all the T2, and so on."""
        return slice(len(self.raw), len(self.raw) + TERMS_PER_NUMBER * len(self.numbers))

    @property
    def category_terms(self) -> slice:
        return slice(self.number_terms.stop, self.size - self.intercept)

    def columns(self) -> tuple[Column, ...]:
        return (
            *(Column(name, Kind.NUMBER) for name in self.raw),
            *(
                Column(f.name, Kind.NUMBER if f.declared else Kind.LENIENT_NUMBER)
                for f in self.numbers
            ),
            *(Column(f.name, Kind.LISTED, f.values) for f in self.listed),
            *(Column(f.name, Kind.TEXT if f.text_only else Kind.CATEGORY) for f in self.hashed),
        )

    def terms(self) -> list[str]:
        shapes = ["trend", *(f"T{degree}" for degree in DEGREES)]
        return [
            *self.raw,
            *(f"{field.name}:{shape}" for shape in shapes for field in self.numbers),
            *(f"{field.name}={value}" for field in self.listed for value in field.values),
            *(f"#{bucket}" for bucket in range(self.buckets)),
            *(["(intercept)"] if self.intercept else []),
        ]

    def sources_in(self, older: "Encoding") -> NDArray[np.int64]:
        """For each term, its index in an older encoding, or −1. No index comes twice."""
        before = {term: index for index, term in enumerate(older.terms())}
        return np.array([before.pop(term, -1) for term in self.terms()], np.int64)
