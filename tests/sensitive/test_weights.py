"""Neighbours that differ in River's weight `w`. `Scene.spend` fails if a share is passed."""

import math
from dataclasses import replace

import polars as pl
import pytest

from tests.sensitive import drivers
from tests.sensitive.pairs import PATHS, PERSON, RELABELLED, Scene, exactly

INVALID = [math.inf, math.nan, -1, "heavy", None]
# Each weight, and the part of the clip that a record then fills.
SIZES = [(0, 0), (0.5, 0.5), ("0.5", 0.5), (1e300, 1), *((w, 0) for w in INVALID)]
OF_ERRORS = "gradient", "misfit", "overconfidence", "code_errors", "pair_errors"
ZERO, ONE = RELABELLED


@pytest.mark.parametrize(("w", "size"), SIZES)
def test_a_weight_moves_only_its_own_records_terms(w, size):
    spent = Scene().spend((ONE, ONE | {"w": w})).spent
    assert [spent[name] for name in OF_ERRORS] == [exactly((1 - size) ** 2 / 4)] * len(OF_ERRORS)
    # What takes no error counts a record in full or not at all.
    assert spent["means"] == exactly(0 if size else 1 / 4)
    assert spent["class_counts"] == exactly(0 if size else 1 / 2)


@pytest.mark.parametrize("settings", [{}, PERSON], ids=["record", "person"])
def test_huge_weights_spend_their_shares_and_no_more(settings):
    scene = PATHS["plain"].with_settings(**settings)
    spent = scene.spend((ZERO | {"w": 1e300}, ONE | {"w": 1e300})).spent
    assert all(spent[name] == exactly(1) for name in (*OF_ERRORS, "plain_gradient")), spent


def river(drive, **settings):
    """With so small a clip, any record's gradient fills it at every step."""
    return Scene({"epsilon": 100, "clip": 1e-3} | settings, drive, RELABELLED, length=240)


@pytest.mark.parametrize(("w", "dtype"), [(math.nan, pl.Float64), ("heavy", pl.String)])
def test_a_weight_changes_the_dtype_of_a_polars_column(w, dtype):
    def column(weights):
        return pl.Series(weights, dtype=dtype if w in weights else pl.Int64, strict=False)

    scene = river(drivers.learn_many, features={"x0": "raw"}).driven(make_weights=column)
    assert scene.spend((ONE, ONE | {"w": w})).spent["gradient"] == exactly(1 / 4)


@pytest.mark.parametrize("drive", [drivers.learn_one, drivers.learn_many])
@pytest.mark.parametrize("w", [0, *INVALID])
def test_a_record_without_weight_counts_toward_its_cap(w, drive):
    """The person's first records differ in weight. The later ones count in neither stream."""
    scene = replace(river(drive, features={"x0": "raw"}, **PERSON), length=300)
    pairs = dict.fromkeys(range(3), (ONE, ONE | {"w": w}))
    bill = scene.spend_each(pairs | dict.fromkeys(range(3, 9), (ZERO, ZERO)))
    assert bill.spent["gradient"] == exactly(1 / 4)
