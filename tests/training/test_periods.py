"""Regular customers, most of whose records are over their cap."""

import numpy as np
import pytest

from tests.harness import Run, accuracy

CUSTOMERS, VISITS = 2500, 6


def visits(truth, people, rng):
    rows = rng.standard_normal((len(people), len(truth)))
    return [
        dict(zip("abc", row.tolist(), strict=True), id=int(person), y=int(row @ truth > 0))
        for row, person in zip(rows, people, strict=True)
    ]


def monthly_accuracy(truths, **settings):
    run, rng = Run(epsilon=3, person="id", max_per_person=1, **settings), np.random.default_rng(0)
    for truth in truths:
        run.feed(visits(truth, rng.permutation(CUSTOMERS * VISITS) % CUSTOMERS, rng))
        run.clock.sleep(30 * 86_400)
        yield accuracy(run.flush().model, visits(truth, range(1000), rng))


@pytest.mark.slow
def test_a_renewed_cap_follows_each_change_and_a_cap_for_life_does_not():
    truths = [(1, 1, 0), (-1, 0, 1), (0, -1, -1), (1, -1, 1), (-1, 0, -1)]
    assert min(monthly_accuracy(truths, per="30d")) > 0.85
    first, *later = monthly_accuracy(truths[:3])
    assert first > 0.88 and max(later) < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 6])
def test_neither_a_boundary_nor_a_batch_of_capped_people_unlearns_anything(seed):
    first, *later = monthly_accuracy([(1, 1, 0)] * 3, per="30d", seed=seed)
    assert min(later) > first - 0.02 > 0.87
