import numpy as np
import pytest

from tests.support import streamdp


def log_of(labels, *flags):
    values = labels + np.random.default_rng(0).standard_normal(len(labels))
    table = "x,y\n" + "".join(f"{x:.2f},{y}\n" for x, y in zip(values, labels, strict=True))
    flags = "--epsilon", 1, "--label", "y", "--seed", 1, "--max-batch-size", 10_000, *flags
    return streamdp("run", *flags, stdin=table).stderr


def labels(rate, count=30_000):
    return (np.random.default_rng(1).random(count) < rate).astype(int)


@pytest.mark.parametrize(("rate", "order"), [(0.5, 1), (0.15, 1), (0.15, -1)])
def test_an_input_that_is_sorted_by_its_label_is_named_once(rate, order):
    assert log_of(np.sort(labels(rate))[::order]).count("sorted by its label") == 1


@pytest.mark.parametrize(("rate", "count"), [(0.002, 30_000), (0.02, 20_030), (0.5, 20_001)])
def test_a_shuffled_one_is_not_however_rare_its_label_or_short_its_last_batch(rate, count):
    assert "sorted" not in log_of(labels(rate, count))


def test_nor_is_one_that_a_single_batch_holds():
    assert "sorted" not in log_of(np.sort(labels(0.3, 10_000)))
