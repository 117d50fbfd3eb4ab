"""The clip holds for any sparse block, and not only for those that the encoder makes."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from streamdp.privacy.clipping import GRID, clipped_sum
from streamdp.privacy.matrix import Entries, Matrix

seeded = settings(max_examples=400, derandomize=True, database=None, deadline=None)

WIDTH, RECORDS = 4, 3
values = st.one_of(*[st.floats(-2, 2)] * 4, st.floats())
# Columns repeat, in one block and across the two, and some of the sparse ones do not exist.
dense_columns = st.lists(st.integers(0, WIDTH - 1), min_size=2, max_size=2)
entries = st.lists(
    st.tuples(st.integers(0, RECORDS - 1), st.integers(-WIDTH, 2 * WIDTH), values), max_size=20
)


def matrix(columns, dense, entries):
    rows, places, values = zip(*entries, strict=True) if entries else ((), (), ())
    sparse = Entries(np.array(rows, np.int64), np.array(places, np.int64), np.array(values, float))
    return Matrix(WIDTH, np.array(columns, np.int64), dense, sparse)


def squared_norm(total):
    return sum(int(value) ** 2 for value in total.ravel())


@seeded
@given(
    arrays(float, (RECORDS, 2), elements=values),
    dense_columns,
    arrays(float, (RECORDS, 2), elements=values),
    entries,
    st.floats(1e-9, 1e9) | st.just(1e-3),
)
def test_a_sum_is_exactly_the_sum_of_terms_within_the_clip(left, columns, dense, entries, clip):
    terms = []
    for i in range(RECORDS):
        own = [(0, column, value) for row, column, value in entries if row == i]
        terms.append(clipped_sum(left[[i]], matrix(columns, dense[[i]], own), clip)[0])
        assert squared_norm(terms[-1]) <= GRID**2
    assert np.array_equal(clipped_sum(left, matrix(columns, dense, entries), clip)[0], sum(terms))


def test_sparse_rows_give_the_sum_that_the_same_rows_give_densely():
    rng = np.random.default_rng(0)
    left, full = rng.standard_normal((500, 3)), np.zeros((500, WIDTH))
    full[:, 1] = rng.integers(-3, 4, 500)
    rows, columns = rng.integers(500, size=2000), rng.choice([0, 2, 3], 2000)
    listed = list(zip(rows, columns, rng.integers(-3, 4, 2000), strict=True))
    for row, column, value in listed:
        full[row, column] += value
    total, clipped = clipped_sum(left, matrix([1], full[:, [1]], listed), 5.0)
    expected, expected_clipped = clipped_sum(left, Matrix.of(full), 5.0)
    assert np.array_equal(total, expected) and np.array_equal(clipped, expected_clipped)
    assert 0.1 < clipped.mean() < 0.9


def test_repeats_of_one_item_fill_the_clip_and_unmerged_would_pass_it():
    right = matrix([], np.empty((1, 0)), [(0, 2, 1.0)] * 100)
    total, _ = clipped_sum(np.ones((1, 1)), right, 1.0)
    assert 0.999 * GRID < total[0, 2] <= GRID
    with mock.patch.object(Matrix, "merged", lambda self: self):
        assert clipped_sum(np.ones((1, 1)), right, 1.0)[0][0, 2] == pytest.approx(10 * GRID, 1e-3)
