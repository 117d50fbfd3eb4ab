import numpy as np
import pytest

from tests.harness import Run, accuracy

NAMES = [f"x{i}" for i in range(5)]


def stream(count, direction, seed=0, **extra):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((count, 5))
    labels = 3 * rows @ direction + rng.logistic(size=count) > 0
    pairs = zip(rows.tolist(), labels.tolist(), strict=True)
    return [dict(zip(NAMES, row, strict=True), y=int(y), **extra) for row, y in pairs]


def estimates(run):
    return run.learner.document().quality.estimates


@pytest.mark.parametrize("steps", [{}, {"batch_size": 183}])
def test_noised_figures_are_near_the_true_ones(steps):
    records = stream(60_000, np.ones(5))
    for record in records[::5]:
        record["y"] = "junk"
    run = Run(delta=1e-6, **steps).live(records).flush()
    quality = run.learner.document().quality
    assert 15_000 < quality.records <= 60_000
    found, true = quality.estimates, accuracy(run.model, stream(20_000, np.ones(5), seed=1))
    assert abs(found["accuracy"].value - true) < 0.03 and found["accuracy"].std < 0.0075
    assert abs(found["rejected"].value - 0.2) < 4 * found["rejected"].std < 0.07
    assert 0.05 < found["log_loss"].value < 0.4


def test_accuracy_is_measured_before_learning():
    # Random labels on unique ids can only be predicted by a model that has already seen them.
    rng = np.random.default_rng(0)
    records = [{"id": f"u{i}", "y": int(rng.integers(2))} for i in range(1000)]
    run = Run(epsilon=1e6, features={"id": "category"}, batch_size=1, step_size=5).feed(records)
    assert estimates(run)["accuracy"].value == pytest.approx(0.5, abs=0.05)


def test_rejections_show_even_while_no_name_is_known():
    run = Run().feed([{"a": 1, "y": "junk"}] * 8000).flush()
    assert estimates(run).keys() == {"rejected"} and estimates(run)["rejected"].value > 0.9


def test_slots_over_the_cap_are_not_counted_as_rejected():
    good = [{"id": i, "x": 1, "y": 1} for i in range(1000)]
    records = [r for record in good for r in (record, {"id": 0, "y": "junk"}, {"y": "junk"})]
    run = Run(epsilon=1e6, features={"x": "raw"}, person="id", max_per_person=1).learn(records)
    assert estimates(run)["rejected"].value < 0.01


def test_a_new_field_and_a_shifted_scale_show():
    run = Run(epsilon=3).learn(stream(8000, np.ones(5)))
    before = run.learner.document().quality
    # Each new name is too rare to be learned, and the factors too small to be taken for units.
    shifted = [
        r | {"x0": r["x0"] * 3, "x1": r["x1"] / 3, f"new{i}": 1}
        for i, r in enumerate(stream(24_000, np.ones(5), seed=1))
    ]
    after = run.learn(shifted).learner.document().quality
    assert before.estimates["unknown_fields"].value < 0.05
    assert after.estimates["unknown_fields"].value == pytest.approx(0.75, abs=0.05)
    moved = [after.field_deviation[n].value - before.field_deviation[n].value for n in NAMES]
    assert moved[0] > 0.12 and moved[1] < -0.12 and max(map(abs, moved[2:])) < 0.06


def test_no_share_means_no_metrics():
    assert Run(quality_share=0).learn(stream(6000, np.ones(5))).learner.document().quality is None


@pytest.mark.slow
def test_accuracy_comes_back_after_a_change_of_concept():
    old, new = np.ones(5) * 3, np.array([-3, 3, -3, -3, 0])
    run = Run(delta=1e-6).live(stream(100_000, old) * 2)
    before = accuracy(run.model, stream(10_000, old, seed=1))
    assert run.learner.training().batch_size > 10_000
    run.live(stream(60_000, new, seed=2))
    assert accuracy(run.model, stream(10_000, new, seed=1)) > before - 0.02 > 0.9
    assert run.learner.document().quality.auc.value > 0.9
