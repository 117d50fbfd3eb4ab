import numpy as np
import pytest

from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import TimeField
from tests.harness import Run, accuracy

SCALES = {"tiny": (0, 1e-6), "huge": (3e12, 1e12), "year": (2005, 8), "kelvin": (293, 4)}


def awkward(count, seed=0):
    rng = np.random.default_rng(seed)
    for i in range(count):
        z = rng.standard_normal(6).tolist()
        ward = str(rng.choice(["icu", "er", "burns"]))
        record = {name: c + s * v for (name, (c, s)), v in zip(SCALES.items(), z, strict=False)}
        record |= {"income": 10 ** (4 + z[4]), "ward": ward, "gain": 5e4 * (z[5] > 1.5)}
        record |= {"id": f"u-{seed}-{i}", "time": 1.7e9 + seed * 1e7 + i}
        yield record | {"y": int(sum(z[:5]) + (ward == "icu") + 3 * (z[5] > 1.5) > 0.5)}


@pytest.fixture(scope="module")
def discovered():
    return Run(delta=1e-6).feed(list(awkward(45_000)))


def test_types_centres_and_scales_are_found(discovered):
    encoding = discovered.learner.encoding
    assert {field.name: field.muted for field in encoding.of(HashedField)} == {
        "id": True,
        "ward": False,
    }
    numbers = {field.name: field for field in encoding.of(NumberField)}
    assert sorted(numbers) == sorted([*SCALES, "income", "gain"])
    assert [field.name for field in encoding.of(TimeField)] == ["time"]
    for name, (centre, spread) in SCALES.items():
        assert abs(numbers[name].centre - centre) < 0.3 * spread
        assert 0.7 < numbers[name].scale / spread < 1.6
    assert 5e3 < numbers["income"].centre < 2e4
    assert discovered.learner.document().phase == "learning"


@pytest.mark.slow
def test_ids_and_timestamps_do_little_harm(discovered):
    later = list(awkward(4000, seed=1))
    without = Run(delta=1e-6, ignore=["id", "time"]).feed(list(awkward(45_000)))
    assert accuracy(without.model, later) > 0.92
    assert accuracy(discovered.model, later) > accuracy(without.model, later) - 0.015


def test_no_category_value_is_published(discovered):
    assert not [word for word in ("icu", "burns", "u-0") if word in discovered.model.to_json()]


def test_pure_privacy_discovers_scales_from_a_header():
    run = Run(header=[*SCALES, "income", "ward", "gain", "y"], delta=0, epsilon=5)
    assert accuracy(run.feed(list(awkward(30_000))).model, list(awkward(2000, seed=1))) > 0.85


def test_names_are_found_when_records_share_no_shape():
    rng = np.random.default_rng(0)
    names = [f"word{i}" for i in range(12)]
    records = [
        {name: 1 for name in names if rng.random() < 0.4} | {f"rare{i}": 1, "y": 1}
        for i in range(4000)
    ]
    assert Run().feed(records).learner.encoding.names == sorted(names)


def test_a_field_that_few_records_hold_is_found_later():
    records = [{"a": 1.0, "y": 0}] * 19 + [{"a": 1.0, "chargeback": "code", "y": 1}]
    run = Run().feed(records * 50)
    assert run.learner.encoding.names == ["a"]
    assert accuracy(run.feed(records * 2000).model, records) == 1


def test_a_field_with_hundreds_of_categories_is_not_taken_for_an_id():
    shops = np.random.default_rng(0).integers(200, size=50_000).tolist()
    run = Run(header=["shop", "y"]).feed([{"shop": f"s{i}", "y": i % 2} for i in shops])
    assert run.learner.document().phase == "learning"
    assert not run.learner.encoding.of(HashedField)[0].muted


@pytest.mark.slow
def test_discovery_waits_out_a_long_run_of_rejected_records():
    run = Run(header=["kelvin", "y"], epsilon=3).feed([{"y": "junk"}] * 30_000)
    assert run.learner.document().phase == "discovering"
    run.feed(list(awkward(25_000)))
    assert run.learner.encoding.of(NumberField)[0].centre == pytest.approx(293, abs=2)


def test_inputs_that_are_shorter_than_any_survey_still_give_a_scale():
    run, records = Run(header=["kelvin", "y"], epsilon=3), list(awkward(4000))
    for start in range(0, len(records), 50):
        run.feed(records[start : start + 50]).flush().restart()
    assert run.learner.encoding.of(NumberField)[0].centre == pytest.approx(293, abs=3)


def test_a_noisier_topic_is_batched_apart_and_weighted_down():
    options = {"topics": ["open", "strict"], "topic_epsilon": {"strict": 0.1}, "epsilon": 2}
    run = Run(keep=True, features={"x": "raw"}, batch_size=100, step_size=4, bands=1, **options)
    run.feed([{"y": 1}] * 150, "open").feed([{"y": 1}] * 150, "strict")
    first, second = run.updates
    assert (first.topic, second.topic) == (None, "strict")
    ratio = second.gradient.std / first.gradient.std
    assert ratio == pytest.approx(run.spec.noisiness("strict"), rel=1e-3) and ratio > 15
    total = first.gradient.values + second.gradient.values / ratio**2.5
    assert run.learner.state.parameters.iterates.current == pytest.approx(
        -4 * total / 100, rel=1e-3
    )
