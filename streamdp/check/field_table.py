"""Builds the table of fields for `streamdp check`. It sees records, and shows no value or count."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamdp.formats.base import Decoder, Rows
from streamdp.limits import LEAST_HOLDERS, MAX_FIELDS
from streamdp.privacy.matrix import Array
from streamdp.schema.codes import is_plain
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.embedded import JsonField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.layout import Layout
from streamdp.schema.meanings import meaning
from streamdp.schema.probes import UnitProbe
from streamdp.schema.shapes import BINS, EPOCH_SECONDS, Shape, ShapeProbe, shape_bins
from streamdp.schema.spec import ModelSpec
from streamdp.training.discovery.profile import ID_REPEATS, TEXT_REPEATS, Profile
from streamdp.values.dates import DAY, SPREADSHEET_1970
from streamdp.values.notation import notation_for
from streamdp.values.scalars import EXACT_IN_FLOAT

NOTABLE_SHARE = 0.02  # of a field's values; fewer oddities than this are not reported
MIN_VALUES = 20  # needed to call a field constant, an id, text or dates
SPARSE = 5.0  # the chance that two values are the same, times their spread, is below 1 for a count


class FieldRow(NamedTuple):
    name: str
    kind: str
    doubts: list[str]
    discovered: bool = False


def _readers(name: str) -> tuple[Field, ...]:
    return NumberField(name), ShapeProbe(name, True), HashedField(name, 1), UnitProbe(name)


class Sample:
    def __init__(self, spec: ModelSpec, pieces: Sequence[tuple[Sequence[Any], Decoder]]) -> None:
        self._spec, self._pieces = spec, pieces
        source = spec.settings.input
        self._bare = Layout((), list_unknown=True, notation=notation_for(2, source))
        self._declared = Encoding([*spec.declared.fields, *spec.overrides.fields]).named
        held = (names for rows in self._decoded(self._bare) for names in rows.unknown or ())
        holders = Counter(name for names in held for name in names)
        commonest = holders.most_common(MAX_FIELDS)
        common = sorted(name for name, count in commonest if count >= LEAST_HOLDERS)
        self.names = list(pieces[0][1].header or common)  # all that may be shown
        self.has_rare_names = len(holders) > len(self.names)
        declared = replace(self._bare, ignored=frozenset(self._declared))
        self._undeclared = [name for name in self.names if not declared.ignores(name)]

    def rows(self) -> Iterator[FieldRow]:
        settings, key = self._spec.settings, self._bare.key
        for name, fields in self._declared.items():
            yield FieldRow(name, f"{meaning(fields)}, as declared", self._assess(name, fields)[1])
        roles = {settings.input.label: "the label", settings.privacy.person: "the person"}
        roles[settings.privacy.event_id] = "the event id"
        by_key = {key(name): role for name, role in roles.items() if name}
        unused = replace(self._bare, ignored=frozenset(settings.input.ignore))
        for name in self._undeclared:
            if role := by_key.get(key(name)):
                yield FieldRow(name, role, [])
            elif settings.features or unused.ignores(name):
                yield FieldRow(name, "not used", [])
            else:
                yield FieldRow(name, *self._assess(name, ()), discovered=True)

    @cached_property
    def _cells(self) -> dict[str, Array]:
        """Each name's readers × records array, from one decode, since a table may be wide."""
        names = [*self._declared, *self._undeclared]
        fields = tuple(reader for name in names for reader in _readers(name))
        decoded = self._decoded(replace(self._bare, fields=fields, list_unknown=False))
        cells = np.vstack([rows.cells for rows in decoded])
        return dict(zip(names, np.split(cells.T, len(names)), strict=True))

    def _decoded(self, layout: Layout) -> Iterator[Rows]:
        return (decoder.decode(payloads, layout) for payloads, decoder in self._pieces)

    def _assess(self, name: str, declared: Sequence[Field]) -> tuple[str, list[str]]:
        bins = shape_bins(self._cells[name][1], self._cells[name][0])
        profile = Profile(np.bincount(bins, minlength=BINS).astype(np.float64))
        numbers, _, hashes, units = (cells[cells == cells] for cells in self._cells[name])
        if not profile.present:
            return "unknown", ["no sampled record has a value in it"]
        doubts = list(_doubts(profile, len(np.unique(units)), declared))
        if len(hashes) >= MIN_VALUES and hashes.min() == hashes.max():
            doubts.append("it has one value throughout")
        if not declared and len(numbers) >= MIN_VALUES and _may_be_serial_dates(numbers):
            doubts.append("if these are a spreadsheet's dates, declare a datetime with --field")
        if profile.present < len(bins) / 2:
            doubts.append("most records lack it")
        return _likely_kind(profile, numbers, hashes), doubts


def _likely_kind(profile: Profile, numbers: Array, hashes: Array) -> str:
    kind, repeats = profile.kind, _collision_rate(hashes)
    if kind == "number" and len(numbers := numbers[np.isfinite(numbers)]):
        numbers = numbers.clip(-EXACT_IN_FLOAT, EXACT_IN_FLOAT)
        spread = float(np.median(np.abs(numbers - np.median(numbers))))
        whole = (numbers % 1 == 0).all() and is_plain(numbers).mean() < 0.5
        if whole and repeats * spread > SPARSE:
            return "a number and a category"
    if kind in ("category", "text") and len(hashes) >= MIN_VALUES:
        if profile.has_phrases:
            return "text" if repeats < TEXT_REPEATS else "a category"
        if repeats < ID_REPEATS:
            return "an id or an unknown spelling, which is muted"
    words = {"number": "a number", "category": "a category", "code": "a category"}
    words["json"] = JsonField.meaning
    return (words | {"datetime": "a time", "mixed": "a number and a category"}).get(kind, kind)


def _may_be_serial_dates(numbers: Array) -> bool:
    first, last = (SPREADSHEET_1970 + seconds / DAY for seconds in EPOCH_SECONDS)
    return bool(first < numbers.min() and numbers.max() < last)


def _collision_rate(hashes: Array) -> float:
    """Return the chance that two records hold the same value."""
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts @ (counts - 1) / max(1, len(hashes) * (len(hashes) - 1)))


def _doubts(profile: Profile, units: int, declared: Sequence[Field]) -> Iterator[str]:
    notable, dates = NOTABLE_SHARE * profile.present, profile.dates.sum(axis=0)
    is_number = any(field.numeric for field in declared) if declared else profile.kind == "number"
    if profile.kind == "datetime":
        if dates[1] and dates[2]:
            yield "some dates put the day first, and others the month"
        elif profile.is_order_open:
            yield "the day or the month may come first: set --date-order"
        if profile.present - dates.sum() - profile.numbers > notable:
            yield "some values are not dates"
    elif is_number:
        if profile.total(Shape.GROUPED):
            yield "a comma, as in 1,234, may be read in two ways: set --decimal"
        if profile.present - profile.all_numbers > notable:
            yield "some values are not numbers"
        if units > 1:
            yield "it has several units or currencies, which are not converted"
    elif profile.kind == "mixed" and profile.total(Shape.FIGURES) > notable:
        yield "some values have digits, but are not read as numbers"


def as_text(rows: Sequence[FieldRow]) -> str:
    table = [("Field", "Likely kind", "Doubt")]
    for name, kind, doubts, _ in rows:
        table.append((name if name.isprintable() else repr(name), kind, "; ".join(doubts)))
    widths = [max(len(row[column]) for row in table) for column in (0, 1)]
    return "\n".join(f"  {a:{widths[0]}}  {b:{widths[1]}}  {c}".rstrip() for a, b, c in table)
