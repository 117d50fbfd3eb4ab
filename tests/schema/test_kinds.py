"""What must hold of every kind in KINDS, those added later included."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from streamdp import codec
from streamdp.formats.base import Rejection
from streamdp.formats.mappings import MappingDecoder
from streamdp.formats.row import RowReader
from streamdp.schema.encoding import Encoding, Pair
from streamdp.schema.fields import KINDS
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.embedded import JsonField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import MANY_FIELDS, NumberField
from streamdp.schema.fields.presence import PresenceField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.fields.times import PERIODS, CycleField, TimeField, TrendField
from streamdp.schema.fields.units import UnitField
from streamdp.schema.fields.words import LengthField, TagsField
from streamdp.schema.layout import Layout
from streamdp.scoring.encoder import Encoder
from streamdp.scoring.logit import OneRecord
from streamdp.scoring.typical import Typical
from streamdp.settings import Bounds
from tests.scoring.vectors import document_with

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)

NAMES = ["a", "B", "c"]
FEATURES = [*(kind.word for kind in KINDS if kind.word), Bounds(-2, 5), ("x", "1"), ("y",)]
# Only discovery makes these, or another field brings them along.
UNDECLARED = {
    CategoryField: lambda name: [CategoryField(name, 16), CategoryField(name, 16, any_case=True)],
    LengthField: lambda name: [LengthField(name, 3.0)],
    TrendField: lambda name: [TrendField(name)],
    CycleField: lambda name: [CycleField(name, period) for period in PERIODS],
    PresenceField: lambda name: [PresenceField(name)],
    JsonField: lambda name: [JsonField(name)],
    UnitField: lambda name: [UnitField(name, 16)],
}
OWNERS = dict.fromkeys(UNDECLARED, TimeField) | {LengthField: lambda name: TagsField(name, 16)}
numbers = st.floats() | st.floats(-9, 9) | st.integers(-2, 2)
values = (
    st.none()
    | numbers
    | numbers
    | st.sampled_from(["x", "y", "é", True, "a b, c", "2 GB", "2024-03-15 14:30", 1.7e9])
)
records = st.lists(st.fixed_dictionaries(dict.fromkeys(NAMES, values)), min_size=1, max_size=4)


@st.composite
def fields_of(draw, kind):
    fields = []
    for name in NAMES[: draw(st.integers(1, len(NAMES)))]:
        declared = [kind.declare(name, feature, 16) for feature in FEATURES]
        declared += UNDECLARED.get(kind, lambda name: [])(name)
        field = draw(st.sampled_from([field for field in declared if field is not None]))
        # What discovery may make of it.
        if issubclass(kind, NumberField):
            field = replace(
                field, centre=draw(st.floats(-1e6, 1e6)), scale=draw(st.floats(1e-9, 1e9))
            )
        elif issubclass(kind, HashedField):
            flags = "text_only", "muted", *kind.options
            field = replace(field, **{flag: draw(st.booleans()) for flag in flags})
        if kind is NumberField:
            field = replace(field, placeholders=draw(st.sampled_from([(), (-1.0, 2.0)])))
        fields.append(field)
    return (*(OWNERS[kind](field.name) for field in fields if field.derived), *fields)


def in_full(matrix):
    full = np.zeros((len(matrix.dense), matrix.width))
    full[:, matrix.columns] = matrix.dense
    np.add.at(full, matrix.sparse[:2], matrix.sparse.values)
    return full


def encoded(fields, records, **options):
    encoding = Encoding(fields, intercept=False)
    rows = MappingDecoder().decode(records, Layout(encoding.read_fields))
    return rows.cells, in_full(Encoder(encoding, **options).encode(rows))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@seeded
@given(st.data(), records)
def test_one_records_logit_is_that_of_the_formula(kind, data, records):
    fields = data.draw(fields_of(kind))
    names = st.sampled_from(Encoding(fields).terms)
    pairs = [Pair((data.draw(names), data.draw(names)), (0.5, -0.25))]
    encoding = Encoding(fields, pairs=pairs * (kind is not RawField))  # whose terms have no bound
    layout = Layout(encoding.read_fields)
    terms = in_full(Encoder(encoding).encode(MappingDecoder().decode(records, layout)))
    weights = np.random.default_rng(data.draw(st.integers(0, 9))).standard_normal(encoding.size)
    typical = Typical(document_with(encoding, weights[None]))
    logit, reader = OneRecord(typical, weights[None]).logit, RowReader(layout, lambda notice: None)
    for record, own in zip(records, terms, strict=True):
        if not isinstance(cells := reader.cells(record), Rejection):
            assert logit(cells) == pytest.approx(own @ weights, abs=1e-9 * (1 + np.abs(own).sum()))


@pytest.mark.parametrize("kind", KINDS)
@seeded
@given(st.data(), records)
def test_terms_are_finite_zero_if_missing_and_alike_alone_or_in_either_block(kind, data, records):
    fields = data.draw(fields_of(kind))
    _, terms = encoded(fields, records)
    assert np.isfinite(terms).all() and not encoded(fields, [{}])[1].any()
    assert np.array_equal(terms, [encoded(fields, [record])[1][0] for record in records])
    centred = np.arange(0, terms.shape[1], 2)
    assert encoded(fields, records, centred=centred)[1] == pytest.approx(terms)


@pytest.mark.parametrize("kind", KINDS)
@seeded
@given(st.data())
def test_fields_come_back_from_a_document_and_name_their_terms_apart(kind, data):
    encoding = Encoding(data.draw(fields_of(kind)))
    assert Encoding.from_json_value(json.loads(codec.encode(encoding))).fields == encoding.fields
    assert len(set(encoding.terms)) == encoding.size


def test_many_numbers_have_the_same_quick_formula():
    rng = np.random.default_rng(0)
    scales = 10.0 ** rng.integers(-9, 12, MANY_FIELDS)
    fields = [NumberField(f"x{i}", scale * (i - 3), scale) for i, scale in enumerate(scales)]
    records = [{f.name: f.centre + f.scale * rng.standard_cauchy() for f in fields} for _ in "abc"]
    odd = None, np.inf, -np.inf, 1e308, fields[1].centre
    cells, terms = encoded(fields, records + [records[0] | {"x1": value} for value in odd] + [{}])
    weights = rng.standard_normal(terms.shape[1])
    quick, parts = (
        NumberField.quick_sum(fields, weights),
        NumberField.quick_formula(fields, weights),
    )
    by_field = (terms * weights).reshape(len(terms), -1, len(fields)).sum(axis=1)
    assert np.array(list(map(parts, cells.tolist()))) == pytest.approx(by_field, abs=1e-9)
    assert list(map(quick, cells.tolist())) == pytest.approx(terms @ weights, abs=1e-9)
