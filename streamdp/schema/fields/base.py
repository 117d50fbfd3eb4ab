"""The interface of a kind of field.

A field's value is read as a cell, which is one float, and cells become terms, which are the
columns of the weights. An instance describes one field. The class methods take all of a model's
fields of the kind at once, so that NumPy is called once for the kind and not for each field.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from msgspec.structs import asdict

from streamdp.limits import MAX_ITEMS
from streamdp.privacy.matrix import Array, Floats, Integers
from streamdp.settings import Feature
from streamdp.values.names import is_pooled
from streamdp.values.notation import Notation
from streamdp.values.scalars import Scalar

# One record's cells of one kind, or with `many` their items → each field's part of the logit.
QuickFormula = Callable[[Sequence[Any]], list[float]]


class Field(msgspec.Struct, frozen=True):
    """One input of a model. It is published, so it holds only settings and noisy statistics."""

    key: ClassVar[str]  # in the `encoder` of a model document
    first_format: ClassVar[int] = 2  # of the model document, that has the kind
    options: ClassVar[tuple[str, ...]] = ()  # that format 3 added. Each is false or empty if unset
    word: ClassVar[str | None] = None  # that declares it under [features]
    numeric: ClassVar[bool] = False  # the cell is the value's number, which readers parse in bulk
    many: ClassVar[bool] = False  # a value is a list of items, and each item is read as a cell
    cached: ClassVar[bool] = True  # with `many`: a value that repeats may be split only once
    unscaled: ClassVar[bool] = False  # its terms may be of any size, and not only within ±1
    derived: ClassVar[bool] = False  # it reads nothing, and takes the cell of a field of its name
    holds_json: ClassVar[bool] = False  # its text is opened, for the fields inside it
    faults: ClassVar[dict[float, str]] = {}  # the cells that reject a record, with their reasons
    doubts: ClassVar[dict[float, str]] = {}  # the same for those that only count as missing

    name: str

    @classmethod
    def declare(cls, name: str, feature: Feature, buckets: int) -> Self | None:
        """Return the field, if the setting asks for this kind. `buckets` suits the noise."""
        return cls(name) if feature == cls.word else None

    def companions(self) -> list["Field"]:
        """The derived fields that come with a new field of this kind."""
        return []

    # Reading

    @property
    def source(self) -> Hashable:
        """Two fields with the same source are given the same cells."""
        return self.name, "number" if self.numeric else type(self)

    def own_notation(self, notation: Notation | None) -> Notation | None:
        """Return a numeric field's notation, with the decimal mark that discovery found."""
        return notation

    @property
    def placeholders(self) -> tuple[float, ...]:
        """The numbers that stand for a missing value in a numeric field."""
        return ()

    @property
    def rejects_text(self) -> bool:
        """Whether text in a numeric field rejects the record. Otherwise it is missing."""
        return False

    @property
    def skips_numbers(self) -> bool:
        """Whether every number counts as missing, so that readers can skip a numeric column."""
        return False

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        """Return the function from a value to its cell, or to NaN if the value is missing.

        No value may make it raise. It is cached, and is given True, 1.0 and any other whole number
        as an int. A `numeric` field needs none.
        """
        raise NotImplementedError

    def split(self, value: Scalar) -> Iterable[Scalar]:
        """With `many`: the items in one value. A list comes as one text: see values/words.py.

        Items that have the same cell count once.
        """
        return (value,)

    def split_each(self, values: Sequence[Scalar]) -> Sequence[Sequence[Scalar]]:
        return [list(islice(self.split(value), MAX_ITEMS)) for value in values]

    # Giving terms. DenseField and SparseField each add `formula`.

    @classmethod
    def term_names(cls, fields: Sequence[Self]) -> list[str]:
        """Return distinct names: when the fields change, a term keeps its weight by its name."""
        raise NotImplementedError

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        """`formula` times `weights`, for one record. A kind may spare it NumPy's overhead."""
        raise NotImplementedError

    @classmethod
    def quick_sum(cls, fields: Sequence[Self], weights: Array) -> Callable[[Sequence[Any]], float]:
        formula = cls.quick_formula(fields, weights)
        return lambda cells: sum(formula(cells))

    # Describing itself

    @property
    def meaning(self) -> str:
        """The log's words for the field's kind or, if it is derived, for what it adds."""
        return self.key

    @property
    def model_format(self) -> int:
        """The oldest format whose rules score this field rightly."""
        is_new = is_pooled(self.name) or any(getattr(self, option) for option in self.options)
        return 3 if is_new else self.first_format

    @property
    def stored(self) -> dict[str, Any]:
        """Its entry in the `encoder`, without the options that are unset."""
        return {key: v for key, v in asdict(self).items() if v or key not in self.options}

    @classmethod
    def dump(cls, fields: Sequence[Self]) -> dict[str, Any]:
        return {cls.key: [field.stored for field in fields]}

    @classmethod
    def load(cls, encoder: Mapping[str, Any]) -> Sequence[Self]:
        return [msgspec.convert(stored, cls) for stored in encoder.get(cls.key, ())]


def drop_placeholders(fields: Sequence[Field], cells: Array) -> None:
    """Make them missing, in an array of fields × records."""
    for index, field in enumerate(fields):
        for placeholder in field.placeholders:
            cells[index, cells[index] == placeholder] = math.nan


def where(clauses: Mapping[str, object]) -> str:
    """The end of a `meaning`, from the clauses whose options are set."""
    said = [clause for clause, is_set in clauses.items() if is_set]
    return f", where {' and '.join(said)}" if said else ""


class DenseField(Field, frozen=True):
    """A field with a few terms, all of which have a value in each record."""

    # The ending of each term's name, and the term's first gain: how fast it learns. About 1 suits
    # a term that ranges over ±1.
    gains: ClassVar[dict[str, float]]
    leading: ClassVar[int] = 1  # how many of them may matter without the others
    variance: ClassVar[float] = 0.15  # of each, until it is measured

    @classmethod
    def term_names(cls, fields: Sequence[Self]) -> list[str]:
        return [field.name + ending for ending in cls.gains for field in fields]

    @classmethod
    def formula(cls, fields: Sequence[Self]) -> Callable[[Array, Floats], None]:
        """A function that takes records × fields of cells, and fills terms × fields × records.

        Its terms must be finite for a cell of ±inf, and 0 for NaN, which is a missing value.
        """
        raise NotImplementedError

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        fill = cls.formula(fields)

        def parts(cells: Sequence[float]) -> list[float]:
            terms = np.empty((len(cls.gains), len(fields), 1))
            fill(np.array([cells], np.float64), terms)
            return list((terms[..., 0] * weights.reshape(len(terms), -1)).sum(axis=0).tolist())

        return parts

    @property
    def needs_scale(self) -> bool:
        """Whether discovery should measure its cells, and call `fitted`."""
        return False

    def fitted(self, quantiles: Array) -> Self | None:
        """Return the field rescaled to noisy, evenly spaced quantiles, if they tell enough."""
        return None


@lru_cache(maxsize=32)
def bucket_names(prefix: str, buckets: int) -> tuple[str, ...]:
    """Return the buckets' term names. They are cached, as each batch makes several encodings."""
    return tuple([f"{prefix}#{bucket}" for bucket in range(buckets)])


class SparseField(Field, frozen=True):
    """A one-hot field: a cell adds 1 to one of its many terms. Of n items, each adds 1/√n."""

    usual_items: ClassVar[float] = 1.0  # in one value
    gain: ClassVar[float] = 1.0  # how fast its terms learn, beside a category's

    @property
    def is_muted(self) -> bool:
        return False

    @classmethod
    def formula(cls, fields: Sequence[Self]) -> Callable[[Integers, Array], Integers]:
        """A function of (owners, cells) that gives the index of each cell's term, or −1 for none.

        `owners` index the fields, and broadcast against `cells`, none of which is NaN.
        """
        raise NotImplementedError

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        terms, padded = cls.formula(fields), np.append(weights, 0.0)  # the term −1 is none

        def parts(cells: Sequence[Any]) -> list[float]:
            held = cells if cls.many else [[cell] * (cell == cell) for cell in cells]
            return [
                float(padded[terms(np.full(len(items), owner), np.array(items))].sum())
                / math.sqrt(len(items))
                if items
                else 0.0
                for owner, items in enumerate(held)
            ]

        return parts
