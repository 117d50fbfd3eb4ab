"""Names the buckets of categories and words from records. No guarantee covers those names."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamdp.errors import SettingsError
from streamdp.formats.base import Decoder
from streamdp.formats.readers import cached_reader
from streamdp.limits import LEAST_HOLDERS, MAX_ITEMS
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field, SparseField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.layout import Layout
from streamdp.settings import InputSettings
from streamdp.sources.columns import Wanted
from streamdp.sources.file import FileSource
from streamdp.values.notation import Notation, notation_for
from streamdp.values.scalars import Scalar, canonical_text, tidy

log = logging.getLogger(__name__)

MOST_NAMES, CACHE_BYTES = 200_000, 8 << 20  # for all fields together
LONGEST_NAME = 60
RUNNER_UP = 0.2  # a bucket's second value is named too, if its count is this part of the first's
# A bucket holds values that these records lack, if they fill so little of its published share.
UNDERFILLED, LEAST_EXPECTED = 0.1, 20


class Bucket(NamedTuple):
    """The values that fell in one bucket, and so have one weight."""

    values: list[tuple[str, int]]  # with their counts, the commonest first
    records: int  # how many records were read

    @property
    def total(self) -> int:
        return sum(count for _, count in self.values)

    def label(self, published_share: float) -> str:
        most = self.values[0][1]
        names = [name for name, count in self.values[:2] if count >= RUNNER_UP * most]
        expected = published_share * self.records
        if expected >= LEAST_EXPECTED and self.total < UNDERFILLED * expected:
            return f"unknown values, and {names[0]}"
        others = len(self.values) - len(names)
        return " | ".join(names) + (f" (+{others})" if others else "")


class _ValueCounter:
    """Counts one field's commonest values. When it is full, it drops the rarer half."""

    def __init__(self, field: SparseField, among: int) -> None:
        self.field, self._among = field, among
        self.counts: Counter[float] = Counter()
        self._names: dict[float, str] = {}

    def read_by(self, notation: Notation | None) -> None:
        self._cells = cached_reader(self.field.reader(notation), CACHE_BYTES // self._among)

    def add(self, value: Scalar) -> None:
        held = set()  # a record counts once, however often it repeats a word
        for item in islice(self.field.split(value), MAX_ITEMS):
            if (cell := self._cells[item]) != cell or cell in held:
                continue
            held.add(cell)
            if cell not in self._names:
                if len(self._names) >= (room := max(2, MOST_NAMES // self._among)):
                    self.counts = Counter(dict(self.counts.most_common(room // 2)))
                    self._names = {kept: self._names[kept] for kept in self.counts}
                # Words and tags are read in upper case.
                name = str(item).lower() if self.field.many else _as_written(item)
                name = name[:LONGEST_NAME] + "…" * (len(name) > LONGEST_NAME)
                self._names[cell] = f"“{name}”" if self.field.many else name
            self.counts[cell] += 1

    def buckets(self, records: int) -> dict[int, Bucket]:
        ranked = [(cell, n) for cell, n in self.counts.most_common() if n >= LEAST_HOLDERS]
        cells = np.array([cell for cell, _ in ranked], np.float64)
        places = self.field.formula([self.field])(np.zeros(len(cells), np.int64), cells)
        found = defaultdict(list)
        for place, (cell, count) in zip(places.tolist(), ranked, strict=True):
            found[place].append((self._names[cell], count))
        return {place: Bucket(values, records) for place, values in found.items()}


class _CounterField(Field, frozen=True):
    """A pseudo-field that counts values: a decoder passes each value to its `split`."""

    many = True
    cached = False

    counter: _ValueCounter

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        self.counter.read_by(notation)
        return lambda item: 0.0

    def split(self, value: Scalar) -> Iterable[Scalar]:
        self.counter.add(value)
        return ()


class Names:
    def __init__(self, encoding: Encoding, settings: InputSettings | None = None) -> None:
        fields = [field for field in encoding.of(SparseField) if is_unnamed(field)]
        self._counters = {field: _ValueCounter(field, len(fields)) for field in fields}
        self.wanted = list(dict.fromkeys(field.name for field in fields))
        # The fields themselves come along, so that lists and numbers are read as in scoring.
        own = [field for field in encoding.read_fields if field.name in self.wanted]
        counting = [_CounterField(field.name, counter) for field, counter in self._counters.items()]
        notation = notation_for(encoding.reading, settings)
        self._layout = Layout((*own, *counting), notation=notation)
        self.records = 0
        self.rejections: Counter[str] = Counter()  # by reason

    @property
    def absent(self) -> list[str]:
        """The wanted fields that gave no value, apart from those that may hold only numbers."""
        return [
            field.name
            for field, counter in self._counters.items()
            if not (counter.counts or (field.skips_numbers and self.records))
        ]

    def read(self, payloads: Sequence[Any], decoder: Decoder) -> None:
        rejections = decoder.decode(payloads, self._layout).rejections
        self.records += len(payloads) - len(rejections)
        self.rejections.update(map(str, rejections.values()))

    def read_file(self, path: str, settings: InputSettings) -> None:
        """Read the file of --values, and warn of the records and fields that gave no names."""
        if not self.wanted:
            log.warning("--values is not read, since this model has no category or word to name")
            return
        with closing(FileSource([path], settings, Wanted(tuple(self.wanted)))) as source:
            for chunk, decoder in source.read_all():
                self.read(chunk.payloads, decoder)
        for reason, count in self.rejections.most_common():
            log.warning("--values: %s of its records could not be read: %s", f"{count:,}", reason)
        if len(absent := self.absent) >= len(self.wanted):
            raise SettingsError(
                "no record of --values holds a field that has values to name, "
                f"such as {absent[0]!r}"
            )
        if absent:
            log.warning("no record of --values holds %s", ", ".join(map(repr, absent)))

    def buckets(self, field: SparseField) -> dict[int, Bucket]:
        counter = self._counters.get(field)
        return counter.buckets(self.records) if counter else {}


def _as_written(value: Scalar) -> str:
    """A field may keep NA or 0389 apart, so a text is not made canonical."""
    return tidy(value) if isinstance(value, str) else canonical_text(value) or ""


def is_unnamed(field: Field) -> bool:
    """Whether it has weights for values that the model does not name."""
    silent = isinstance(field, HashedField) and (field.muted or not field.buckets)
    return isinstance(field, SparseField) and not (silent or isinstance(field, ListedField))
