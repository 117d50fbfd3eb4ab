import numpy as np
import pytest

from streamdp.formats.mappings import MappingDecoder
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.fit import Fit
from streamdp.schema.meanings import meaning
from tests.harness import Run, accuracy
from tests.marks import slow_cases
from tests.synthetic import auc_of, labelled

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
    return Run(delta=1e-6).learn(list(awkward(45_000)))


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
    without = Run(delta=1e-6, ignore=["id", "time"]).learn(list(awkward(45_000)))
    assert accuracy(without.model, later) > 0.92
    assert accuracy(discovered.model, later) > accuracy(without.model, later) - 0.015


def test_no_category_value_is_published(discovered):
    assert not [word for word in ("icu", "burns", "u-0") if word in discovered.model.to_json()]


def test_pure_privacy_discovers_scales_from_a_header():
    run = Run(header=[*SCALES, "income", "ward", "gain", "y"], delta=0, epsilon=5)
    assert accuracy(run.learn(list(awkward(30_000))).model, list(awkward(2000, seed=1))) > 0.89


def test_names_are_found_when_records_share_no_shape():
    rng = np.random.default_rng(0)
    names = [f"word{i}" for i in range(12)]
    records = [
        {name: 1 for name in names if rng.random() < 0.4} | {f"rare{i}": 1, "y": 1}
        for i in range(4000)
    ]
    assert Run().learn(records).learner.encoding.names == sorted(names)


def test_a_field_that_few_records_hold_is_found_later():
    records = [{"a": 1.0, "y": 0}] * 19 + [{"a": 1.0, "chargeback": "code", "y": 1}]
    run = Run().learn(records * 50)
    assert run.learner.encoding.names == ["a"]
    assert accuracy(run.learn(records * 2000).model, records) == 1


def test_a_field_with_hundreds_of_categories_is_not_taken_for_an_id():
    shops = np.random.default_rng(0).integers(200, size=50_000).tolist()
    run = Run(header=["shop", "y"]).learn([{"shop": f"s{i}", "y": i % 2} for i in shops])
    assert run.learner.document().phase == "learning"
    assert not run.learner.encoding.of(HashedField)[0].muted


@pytest.mark.slow
def test_discovery_waits_out_a_long_run_of_rejected_records():
    run = Run(header=["kelvin", "y"], epsilon=3).learn([{"y": "junk"}] * 30_000)
    assert run.learner.document().phase == "discovering"
    run.learn(list(awkward(25_000)))
    assert run.learner.encoding.of(NumberField)[0].centre == pytest.approx(293, abs=2)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_inputs_that_are_shorter_than_any_survey_still_give_a_scale(seed):
    run, records = Run(header=["kelvin", "y"], epsilon=3, seed=seed), list(awkward(4000))
    for start in range(0, len(records), 50):
        run.feed(records[start : start + 50]).flush().restart()
    assert run.learner.encoding.of(NumberField)[0].centre == pytest.approx(293, abs=3)


def as_a_file(run, records):
    return run.learn(records)


def as_a_live_stream(run, records):
    return run.live(records).flush()


either_way = pytest.mark.parametrize("give", [as_a_file, as_a_live_stream])


def kinds_of(run):
    named = run.learner.encoding.named
    return {name: meaning(fields).split(" (")[0] for name, fields in named.items()}


def with_signal(count, spell, seed=0):
    """`f` tells the label, in the spelling that `spell` gives it. None leaves it out."""
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal(count)
    records = labelled({"z": rng.standard_normal(count)}, 4 * signal, rng)
    values = (spell(each, rng) for each in signal.tolist())
    return [r if v is None else r | {"f": v} for r, v in zip(records, values, strict=True)]


def grade(signal, rng=None):
    return "ABCDEF"[int(min(max(signal + 3, 0), 5))]


def remark(signal, rng):
    return " ".join([grade(signal) * 3, *(f"w{i}" for i in rng.integers(300, size=5))])


def day(signal, rng):
    return str(np.datetime64("2020-01-01") + int(200 * signal))


SPELLINGS = {
    "a number": lambda signal, rng: signal,
    "a category": grade,
    "text": remark,
    "a time": day,
}


@either_way
@pytest.mark.parametrize("header", [None, ["z", "f", "y"]], ids=["a new name", "an empty column"])
@pytest.mark.parametrize("kind", ["a category", *slow_cases(["a number", "text", "a time"])])
def test_a_field_that_comes_late_is_learned(kind, header, give):
    records = with_signal(20_000, lambda *_: None) + with_signal(20_000, SPELLINGS[kind], 1)
    run = give(Run(header=header, delta=1e-6), records)
    assert kinds_of(run)["f"] == kind and not run.learner.state.fit.notes.doubts
    assert auc_of(run.model, with_signal(1000, SPELLINGS[kind], 2)) > 0.85


@either_way
@pytest.mark.parametrize("kind", ["a category", *slow_cases(["text", "a time"])])
def test_a_number_that_turns_to_text_is_found_anew(kind, give):
    records = with_signal(20_000, SPELLINGS["a number"]) + with_signal(25_000, SPELLINGS[kind], 1)
    run = give(Run(delta=1e-6), records)
    # The stretch that shows the change may hold enough of the numbers for both to be kept.
    assert kinds_of(run)["f"] in (kind, f"a number and {kind}")
    assert auc_of(run.model, with_signal(1000, SPELLINGS[kind], 2)) > 0.85


@pytest.mark.slow
def test_so_is_one_in_batches_too_small_to_show_the_change():
    records = with_signal(6000, SPELLINGS["a number"]) + with_signal(12_000, grade, 1)
    run = as_a_live_stream(Run(delta=1e-6, max_batch_size=600), records)
    assert kinds_of(run)["f"] == "a category"


def test_a_number_that_stays_away_for_a_while_is_a_number_still():
    run, number = Run(delta=1e-6), SPELLINGS["a number"]
    run.learn(with_signal(5000, number)).learn(with_signal(5000, lambda *_: None, 1))
    assert run.learner.state.fit.notes.doubts == {"f": "kind"}
    assert kinds_of(run.learn(with_signal(5000, number, 2)))["f"] == "a number"
    assert auc_of(run.model, with_signal(1000, number, 3)) > 0.9


@either_way
def test_phrases_that_repeat_are_a_category_and_others_are_text(give):
    rng = np.random.default_rng(0)
    jobs = [f"{verb} of the {place} works" for verb in ("head", "clerk") for place in "abcdefghij"]
    records = [
        {
            "job": jobs[rng.integers(20)],
            "union": "not in the universe" if rng.random() < 0.9 else jobs[rng.integers(2)],
            "remark": remark(0, rng),
            "often_stock": "nothing to be said" if rng.random() < 0.55 else remark(0, rng),
            "y": i % 2,
        }
        for i in range(14_000)
    ]
    expected = {"job": "a category", "union": "a category", "remark": "text", "often_stock": "text"}
    assert kinds_of(give(Run(delta=1e-6), records)) == expected


def test_padded_codes_are_a_category_and_numbers_among_words_are_both():
    records = [
        {"code": f"{i % 40:04}", "dose": i % 7 if i % 3 == 0 else grade(i % 5 - 2), "y": i % 2}
        for i in range(5000)
    ]
    expected = {"code": "a category", "dose": "a number and a category"}
    assert kinds_of(Run().learn(records)) == expected


@pytest.mark.slow
def test_noise_makes_no_category_a_time_or_tags():
    names = [f"c{i}" for i in range(40)]
    records = [dict.fromkeys(names, grade(i % 5 - 2)) | {"y": i % 2} for i in range(1500)]
    for seed in range(20):
        run = Run(header=[*names, "y"], seed=seed, steps=1).learn(records)
        doubts = run.learner.state.fit.notes.doubts
        assert {kind for name, kind in kinds_of(run).items() if name not in doubts} == {
            "a category"
        }


@pytest.mark.slow
@either_way
def test_a_name_that_one_record_in_a_hundred_holds_is_found_in_a_long_stream(give):
    records = [{"a": 1.0, "y": 0}] * 99 + [{"a": 1.0, "chargeback": "code", "y": 1}]
    run = give(Run(delta=1e-6), records * 1500)
    assert auc_of(run.model, records) == 1


@either_way
def test_the_categories_of_a_model_of_format_1_are_looked_at_again(give):
    run, rng = Run(delta=1e-6), np.random.default_rng(0)
    old = [HashedField(name, 512) for name in ("f", "on", "note", "price")]
    run.learner.state.fit = Fit.blank(Encoding([NumberField("z"), *old], reading=1), 1)
    records = [
        record | {"on": day(z, rng), "note": remark(z, rng), "price": f"${1000 + 99 * z:,.2f}"}
        for record in with_signal(14_000, grade)
        for z in [record["z"]]
    ]
    kinds = kinds_of(give(run.restart(), records))
    assert (kinds["on"], kinds["note"]) == ("a time", "text") and "a number" in kinds["price"]
    assert run.learner.encoding.named["f"] == [old[0]]  # and so keeps its weights
    assert auc_of(run.model, records[:1000]) > 0.85


def test_a_declared_field_needs_no_vote():
    records = [{"y": 0}] * 99 + [{"chargeback": 1, "y": 1}]
    assert Run(fields={"chargeback": "raw"}).learn(records * 5).learner.encoding.names == [
        "chargeback"
    ]


def test_a_table_of_numbers_is_read_once():
    class Counting(MappingDecoder):
        read = 0

        def decode(self, payloads, layout):
            self.read += len(payloads)
            return super().decode(payloads, layout)

    run = Run(Counting(), ["z", "f", "y"]).learn(with_signal(3000, SPELLINGS["a number"]))
    assert kinds_of(run) == {"f": "a number", "z": "a number"} and run.decoder.read == 3000


def test_a_noisier_topic_is_batched_apart_and_weighted_down():
    options = {"topics": ["open", "strict"], "topic_epsilon": {"strict": 0.1}, "epsilon": 2}
    run = Run(keep=True, features={"x": "raw"}, batch_size=100, step_size=4, bands=1, **options)
    run.feed([{"y": 1}] * 150, "open").feed([{"y": 1}] * 150, "strict")
    first, second = run.updates
    assert (first.topic, second.topic) == (None, "strict")
    ratio = second.gradient.std / first.gradient.std
    assert ratio == pytest.approx(run.spec.noisiness("strict"), rel=1e-3) and ratio > 15
    total = first.gradient.values + second.gradient.values / ratio**2.5
    assert run.learner.state.iterate.weights == pytest.approx(-4 * total / 100, rel=1e-3)
