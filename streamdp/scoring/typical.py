"""The typical record: every term at its published mean. docs/model.md gives the rules.

Reasons are measured against it, and a lost field takes its terms from it.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdp.privacy.matrix import Array, Matrix, add_up
from streamdp.schema.document import Document, Spread
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.hashed import HashedField

Flags = NDArray[np.bool_]


class Typical:
    """A name is given by its place in `Encoding.names`. Nothing here depends on the weights."""

    def __init__(self, document: Document) -> None:
        self.spread, self.means = document.spread or Spread(), document.term_means.copy()
        self.encoding = encoding = document.encoder
        self.places = {name: place for place, name in enumerate(encoding.names)}
        gaps = self.spread.gaps
        # A name that records nearly always held is *lost* from one that lacks it.
        self.expected = np.array([gaps.get(name) == 0 for name in encoding.names], np.bool_)
        self.means[encoding.pair_terms.start :] = 0
        for muted in (field for field in encoding.of(CategoryField) if field.muted):
            self.means[encoding.terms_of(muted)] = 0
        self.centres = np.array([pair.centres for pair in encoding.pairs]).reshape(-1, 2)
        self.sharing = [f for f in encoding.fields if type(f) is HashedField and not f.muted]
        cells: list[list[int]] = [[] for _ in encoding.names]
        for cell, field in enumerate(encoding.read_fields):
            cells[self.places[field.name]].append(cell)
        self._first_cells = [first for first, *_ in cells]
        self._other_cells = [(p, cell) for p, (_, *rest) in enumerate(cells) for cell in rest]
        self._watched = [(p, at, rest) for p, (at, *rest) in enumerate(cells) if self.expected[p]]

    @cached_property
    def owners(self) -> NDArray[np.int64]:
        """Each term's name. Shared buckets, pairs and the intercept have one place more."""
        owners = np.full(self.encoding.size, len(self.places))
        for field in self.encoding.fields:
            if type(field) is not HashedField:
                owners[self.encoding.terms_of(field)] = self.places[field.name]
        return owners

    @cached_property
    def factor_owners(self) -> NDArray[np.int64]:
        """Pairs × 2. Nothing tells whose value a shared bucket holds, so the first name has it."""
        owners = self.owners[self.encoding.factors]
        first = self.places[self.sharing[0].name] if self.sharing else 0
        return np.where(owners == len(self.places), first, owners)

    def absent(self, cells: Array) -> Flags:
        """Records × names, from records × cells: whether a record has no readable value for it."""
        is_missing = np.isnan(cells)
        absent: Flags = is_missing[:, self._first_cells]
        for place, cell in self._other_cells:
            absent[:, place] &= is_missing[:, cell]
        return absent

    def lost_from(self, cells: Sequence[Any]) -> set[int]:
        """The lost names of one record."""
        return {
            place
            for place, first, rest in self._watched
            if cells[first] != cells[first] and all(cells[at] != cells[at] for at in rest)
        }

    def levels(self, weights: Array, counted: Flags | bool = True) -> Array:
        """Names × rows: what each adds to a typical record's logit, by the `counted` terms."""
        sums = add_up(self.owners, (weights * (self.means * counted)).T, len(self.places) + 1)
        # Only the total of the shared buckets is known, so each of their fields has an equal part.
        for field in self.sharing:
            sums[self.places[field.name]] += sums[-1] / len(self.sharing)
        return sums[:-1]

    def baseline(self, weights: Array) -> Array:
        """The typical record's logits."""
        pairs = (self.means[self.encoding.factors] - self.centres).prod(axis=1)
        last = np.append(pairs, [1.0] * self.encoding.intercept)
        of_names = self.levels(weights).sum(axis=0)
        return np.asarray(of_names + weights[:, self.encoding.pair_terms.start :] @ last)

    def fill(self, terms: Matrix, lost: Flags) -> None:
        """Puts the lost names' means in the dense block. The rest is up to `sparse_levels`."""
        encoding, dense = self.encoding, terms.dense
        is_lost = np.column_stack([lost, np.zeros(len(lost), np.bool_)])
        np.copyto(dense, self.means[terms.columns], where=is_lost[:, self.owners[terms.columns]])
        if encoding.pairs:
            factors = dense[:, terms.columns.searchsorted(encoding.factors)] - self.centres
            first = terms.columns.searchsorted(encoding.pair_terms.start)
            dense[:, first : first + len(encoding.pairs)] = factors.prod(axis=2)

    def sparse_levels(self, weights: Array, dense_terms: NDArray[np.int64]) -> Array:
        """The part of `levels` that `fill` leaves out."""
        counted = np.ones(self.encoding.size, np.bool_)
        counted[dense_terms] = self.owners[dense_terms] == len(self.places)
        return self.levels(weights, counted)
