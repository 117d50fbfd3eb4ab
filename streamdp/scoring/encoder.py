"""Cells → terms, by the formula of each kind of field."""

from collections.abc import Iterator

import numpy as np

from streamdp.formats.base import Rows
from streamdp.limits import MAX_ITEMS
from streamdp.privacy.matrix import NO_ENTRIES, Entries, Integers, Matrix
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import DenseField, SparseField

# A slice of records holds at most about this many dense terms, and sparse entries for all classes.
SLICE_TERMS, SLICE_ENTRIES = 400_000, 2_000_000
LONGEST_SLICE = 8192
LONG_TEXT = MAX_ITEMS // 4  # words. Slices of the longest texts take four times their usual room
# Some work is done for each field of each slice, so a wide model's slices may hold more terms.
SHORT_SLICE, WIDE_SLICE_TERMS = 128, 2_000_000


class Encoder:
    """The dense block has dense kinds, pairs, their factors, the intercept and `centred` terms."""

    def __init__(
        self, encoding: Encoding, centred: Integers = NO_ENTRIES.columns, *, sparse: bool = True
    ) -> None:
        """Without `sparse`, the sparse block may be left empty."""
        self._encoding = encoding
        self._dense = [(s, s.kind.formula(s.fields)) for s in encoding.sections(DenseField)]
        self._unscaled = any(field.unscaled for field in encoding.fields)
        is_dense = np.zeros(encoding.size, np.bool_)
        for section, _ in self._dense:
            is_dense[section.terms] = True
        is_dense[encoding.pair_terms] = is_dense[encoding.size - encoding.intercept :] = True
        counted = np.flatnonzero(~is_dense)
        is_dense[encoding.factors] = is_dense[centred] = True
        self.dense_terms = np.flatnonzero(is_dense)
        self._places = np.where(is_dense, np.cumsum(is_dense) - 1, -1)  # in the dense block
        self._counted = self._places[counted[is_dense[counted]]]
        self._sparse = [
            (section, section.kind.formula(section.fields))
            for section in encoding.sections(SparseField)
            if sparse or is_dense[section.terms].any()
        ]
        self._centres = np.array([pair.centres for pair in encoding.pairs]).reshape(-1, 2, 1)

    def slice_length(self, weight_rows: int) -> int:
        """How many records to encode at a time. It bounds memory, and depends on no record."""
        entries = sum(LONG_TEXT if field.many else 1 for field in self._encoding.of(SparseField))
        width = max(len(self.dense_terms), len(self._encoding.read_fields)) + 1
        by_terms = max(SLICE_TERMS // width, min(SHORT_SLICE, WIDE_SLICE_TERMS // width))
        return min(LONGEST_SLICE, 1 + min(by_terms, SLICE_ENTRIES // (entries * weight_rows + 1)))

    def encode(self, rows: Rows, *, rough: bool = False) -> Matrix:
        """`rough` allows single precision, for speed."""
        count = len(rows.cells)
        # Built term by term, so that each step runs over contiguous memory.
        dtype = np.float32 if rough and not self._unscaled else np.float64
        dense = np.empty((len(self.dense_terms), count), dtype)
        for (_, fields, cells, terms), fill in self._dense:
            out = dense[self._places[terms.start] :][: terms.stop - terms.start]
            fill(rows.cells[:, cells], out.reshape(-1, len(fields), count))
        dense[self._counted] = 0
        if self._encoding.intercept:
            dense[-1] = 1
        sparse = NO_ENTRIES
        if entries := [*self._values(rows), *self._items(rows)]:
            sparse = Entries(*map(np.concatenate, zip(*entries, strict=True)))
        if len(self._counted):
            slots, columns, values = sparse
            places = self._places.take(columns)
            common = np.flatnonzero(places >= 0)
            flat = places[common] * count + slots[common]
            np.add.at(dense.reshape(-1), flat, values[common].astype(dtype))
            sparse = sparse.where(places < 0)
        if self._encoding.pairs:
            factors = dense[self._places[self._encoding.factors]] - self._centres.astype(dtype)
            dense[self._places[self._encoding.pair_terms]] = factors[:, 0] * factors[:, 1]
        return Matrix(self._encoding.size, self.dense_terms, dense.T, sparse)

    def _values(self, rows: Rows) -> Iterator[Entries]:
        """Of the fields that hold one value. They come record by record, and so need no sort."""
        for (kind, fields, at, terms), formula in self._sparse:
            if not kind.many:
                heard = np.flatnonzero([not field.is_muted for field in fields])
                cells = rows.cells[:, at].T[heard]
                missing = np.isnan(cells)
                cells[missing] = 0
                columns = np.where(missing, -1, formula(heard[:, None], cells)).T.ravel()
                slots = np.arange(len(rows.cells)).repeat(len(heard))
                yield _among(terms, Entries(slots, columns, np.ones(len(slots))))

    def _items(self, rows: Rows) -> Iterator[Entries]:
        for (kind, fields, at, terms), formula in self._sparse:
            if kind.many:
                lengths = np.fmax(rows.cells[:, at].T, 0)
                counts = lengths.astype(np.int64)
                items = np.concatenate([rows.items[self._encoding.cell_of(f)] for f in fields])
                columns = formula(np.arange(len(fields)).repeat(counts.sum(axis=1)), items)
                slots = np.tile(np.arange(len(rows.cells)), len(fields)).repeat(counts.ravel())
                values = (1 / np.sqrt(np.maximum(lengths, 1))).repeat(counts.ravel())
                yield _among(terms, Entries(slots, columns, values))


def _among(terms: slice, own: Entries) -> Entries:
    """A kind numbers its terms from 0. An entry that names none of them is dropped."""
    known = own.where((own.columns >= 0) & (own.columns < terms.stop - terms.start))
    return known._replace(columns=known.columns + terms.start)
