"""Each term is an integer vector within the grid, whatever the floats were, and sums are exact."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from streamdp.privacy.clipping import GRID
from streamdp.privacy.fixed_rows import LARGEST_VALUE, MOST_ROWS, UNIT, FixedRows
from streamdp.privacy.matrix import NO_ENTRIES, Entries

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DENSE, SPARSE, RECORDS = 2, 3, 3
values = st.one_of(*[st.floats(-2, 2)] * 3, st.floats(-100, 100), st.floats())
# Columns repeat, and some do not exist.
entries = st.lists(
    st.tuples(st.integers(0, RECORDS - 1), st.integers(-SPARSE, 2 * SPARSE), values), max_size=12
)


def fixed(dense, entries, centre):
    rows, columns, values = zip(*entries, strict=True) if entries else ((), (), ())
    sparse = Entries(np.array(rows, np.int64), np.array(columns, np.int64), np.array(values, float))
    return FixedRows(dense, sparse, centre).unpacked()


def integers(total):
    return np.array(total.tolist(), object)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(
    arrays(float, (2, RECORDS), elements=values),
    arrays(float, (DENSE, RECORDS), elements=values),
    entries,
    arrays(float, SPARSE, elements=values),
)
def test_a_sum_is_exactly_the_sum_of_terms_within_the_grid(left, dense, entries, centre):
    terms = []
    with np.errstate(all="ignore"):  # as in every query
        for i in range(RECORDS):
            own = [(0, column, value) for row, column, value in entries if row == i]
            terms.append(integers(fixed(dense[:, [i]], own, centre).clipped_sum(left[:, [i]])))
            assert (terms[-1] ** 2).sum() <= GRID**2
        assert np.array_equal(integers(fixed(dense, entries, centre).clipped_sum(left)), sum(terms))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38, 1e-40, 0])
def test_a_hostile_value_stays_within_the_grid_and_in_its_own_row(value, dtype):
    dense, left = np.random.default_rng(0).normal(size=(2, 4, 40)).astype(dtype)
    hostile, left = dense.copy(), left.astype(float)
    hostile[:, 17] = value
    usual, changed = (fixed(each, [], np.zeros(0)) for each in (dense, hostile))
    others = left * (np.arange(40) != 17)
    assert np.array_equal(changed.clipped_sum(others), usual.clipped_sum(others))
    assert (integers(changed.clipped_sum(left) - usual.clipped_sum(others)) ** 2).sum() <= GRID**2
    moved = changed.dot(np.ones((1, 4))) != usual.dot(np.ones((1, 4)))
    assert np.flatnonzero(moved).tolist() == [17]


@pytest.mark.parametrize("gap", [0, 1, 700])
def test_the_largest_slice_is_summed_without_rounding(gap):
    """Entries that all but cancel a large centre allow the largest left factors."""
    centre, rows = np.array([LARGEST_VALUE / UNIT]), np.arange(MOST_ROWS)
    sparse = Entries(rows, 0 * rows, np.full(MOST_ROWS, centre[0] - gap / UNIT))
    first = Entries(*(each[:1] for each in sparse))
    dense, left = np.full((1, MOST_ROWS), 3 / UNIT), np.ones((1, MOST_ROWS))
    term = FixedRows(dense[:, :1], first, centre).unpacked().clipped_sum(left[:, :1])
    total = FixedRows(dense, sparse, centre).unpacked().clipped_sum(left)
    assert term.any() and np.array_equal(integers(total), MOST_ROWS * integers(term))
    assert term[0, 1] * 3 == -gap * term[0, 0]


def test_sums_and_products_are_those_of_the_centred_rows():
    rng = np.random.default_rng(0)
    dense, left, centre = rng.normal(size=(4, 500)), rng.normal(size=(3, 500)), rng.random(5)
    listed = list(
        zip(rng.integers(500, size=900), rng.integers(5, size=900), rng.random(900), strict=True)
    )
    full = np.vstack([dense, np.zeros((5, 500)) - centre[:, None]])
    for row, column, value in listed:
        full[4 + column, row] += value
    rows, weights = fixed(dense, listed, centre), rng.normal(size=(3, 9))
    assert rows.dot(weights) == pytest.approx(weights @ full, abs=0.02)
    clipped = left / np.maximum(np.linalg.norm(left, axis=0), 1)
    expected = clipped @ (full / np.linalg.norm(full, axis=0)).T
    assert rows.clipped_sum(left) / GRID == pytest.approx(expected, abs=0.2)  # of 500 rounded rows


def test_more_rows_than_can_be_summed_exactly_are_refused():
    with pytest.raises(ValueError, match="too many rows"):
        FixedRows(np.zeros((1, MOST_ROWS + 1)), NO_ENTRIES, np.zeros(0))


def test_rows_cannot_be_pickled():
    rows = FixedRows(np.zeros((1, 1)), NO_ENTRIES, np.zeros(0))
    for secret in rows, rows.unpacked():
        with pytest.raises(TypeError, match="holds secrets"):
            pickle.dumps(secret)
