"""Neighbours that differ in River's weight `w`. `Scene.spend` fails if a share is passed."""

import math
from functools import partial

import polars as pl
import pytest

from tests.marks import slow_cases
from tests.sensitive import drivers
from tests.sensitive.pairs import BANDS, FIELDS, RELABELLED, Scene, Script, worst_place

DRIVERS = {"learn_one": drivers.learn_one, "learn_many": drivers.learn_many}
PERSON = {"epsilon": 80, "person": "id", "max_per_person": 3}
INVALID = [math.inf, math.nan, -1, "heavy", None]
# Each weight, and the part of the clip that a record then fills.
SIZES = [(0, 0), (0.5, 0.5), ("0.5", 0.5), (1e300, 1), *((w, 0) for w in INVALID)]
ZERO, ONE = RELABELLED


def exactly(part):
    return pytest.approx(part, abs=1e-3)


def spend(drive, settings, pair):
    """In a stage that has every statistic that a weight can reach."""
    scene = Scene(settings, drive, Script(scaled=True))
    return scene.spend(pair, worst_place(scene, "settled")).spent


@pytest.mark.parametrize("settings", [{}, *slow_cases([PERSON])], ids=["record", "person"])
@pytest.mark.parametrize("driver", ["learn_one", *slow_cases(["learn_many"])])
@pytest.mark.parametrize(("w", "size"), SIZES)
def test_a_weight_moves_only_its_own_records_terms(w, size, driver, settings):
    spent = spend(DRIVERS[driver], settings, (ONE, ONE | {"w": w}))
    assert spent["gradient"] == exactly((1 - size) ** 2 / 4)
    assert spent["pairs"] == exactly((1 - size) ** 2 / 4)
    # Correlations count a record in full or not at all, and so does the column of usable records.
    assert spent["correlations"] == exactly(0 if size else 1 / 4)
    assert spent["feedback"] == exactly((1 - size) ** 2 / 1.25 if size else 1)


@pytest.mark.parametrize("settings", [{}, PERSON], ids=["record", "person"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_huge_weights_spend_their_shares_and_no_more(driver, settings):
    spent = spend(DRIVERS[driver], settings, (ZERO | {"w": 1e300}, ONE | {"w": 1e300}))
    assert spent["gradient"] == exactly(1) and spent["pairs"] == exactly(1)


@pytest.mark.parametrize(("w", "dtype"), [(math.nan, pl.Float64), ("heavy", pl.String)])
def test_a_weight_changes_the_dtype_of_a_polars_column(w, dtype):
    def column(weights):
        return pl.Series(weights, dtype=dtype if w in weights else pl.Int64, strict=False)

    drive = partial(drivers.learn_many, make_weights=column)
    assert spend(drive, {}, (ONE, ONE | {"w": w}))["gradient"] == exactly(1 / 4)


def past_the_cap(drive, w):
    """The person's first records differ in weight. The later ones count in neither stream."""
    features = dict.fromkeys(FIELDS, "raw")
    scene = Scene(PERSON | {"features": features}, drive, length=64 * BANDS, tail=None)
    pairs = dict.fromkeys(range(3), (ONE, ONE | {"w": w}))
    return scene.spend_each(pairs | dict.fromkeys(range(3, 9), (ZERO, ZERO)))


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("w", [0, *INVALID])
def test_a_record_without_weight_counts_toward_its_cap(w, driver):
    assert past_the_cap(DRIVERS[driver], w).spent["gradient"] == exactly(1 / 4)
