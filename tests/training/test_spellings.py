"""Discovery sets a field's options where its values call for them, and nowhere else."""

import numpy as np
import pytest

from streamdp.formats.delimited import CsvDecoder
from streamdp.schema.meanings import meaning
from tests.harness import Run
from tests.synthetic import auc_of, labelled

COUNT = 4000


def stream(spell, count=COUNT, seed=0):
    """`spell` is given a signal that tells the label, and a uniform number that does not."""
    rng = np.random.default_rng(seed)
    signal, chance = rng.standard_normal(count).tolist(), rng.random(count).tolist()
    records = labelled({"z": rng.standard_normal(count)}, 4 * np.array(signal), rng)
    return [r | {"f": spell(*each)} for r, *each in zip(records, signal, chance, strict=True)]


def learned(spell, **settings):
    return Run(delta=1e-6, **settings).learn(stream(spell))


def chances(run, *values):
    return [run.model.predict_proba_one({"f": value, "z": 0})["1"] for value in values]


def own(run):
    return run.learner.encoding.named["f"]


def age(signal, _=None):
    return round(40 + 9 * signal, 1)


def income(signal, _=None):
    return round(float(np.exp(7 + signal)), 2)


def choice(*values):
    """The values in the order of their effects, each about as often."""
    cuts = np.quantile(
        np.random.default_rng(0).standard_normal(999), np.linspace(0, 1, len(values) + 1)
    )
    return lambda signal, _: values[cuts[1:-1].searchsorted(signal)]


@pytest.mark.parametrize(
    ("number", "placeholders", "share"),
    [
        (age, (999999,), 0.15),
        (age, (99,), 0.15),
        (age, (0,), 0.15),
        (age, (-999, 999.9), 0.3),
        (age, (1e30,), 0.6),
        (income, (-1,), 0.15),
    ],
)
def test_a_placeholder_is_a_missing_value(number, placeholders, share):
    def spell(signal, chance):
        at = int(chance / share * len(placeholders))
        return placeholders[at] if chance < share else number(signal)

    run = Run(delta=1e-6).learn(stream(spell, 2 * COUNT))
    assert own(run)[0].placeholders == placeholders
    assert len({*chances(run, None, *placeholders)}) == 1
    assert auc_of(run.model, stream(number, 500, 1)) > 0.9


def test_placeholders_are_found_in_each_of_many_fields():
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(12)]
    table = np.where(rng.random((12, 8000)) < 0.2, -999, rng.normal(40, 9, (12, 8000)))
    records = labelled(dict(zip(names, table, strict=True)), np.zeros(8000), rng)
    encoding = Run(delta=1e-6, steps=1).learn(records).learner.encoding
    assert [encoding.named[name][0].placeholders for name in names] == [(-999,)] * 12


def test_a_placeholder_that_comes_late_is_found():
    run = learned(age).learn(stream(lambda s, c: -999 if c < 0.2 else age(s), 8000, 1))
    assert own(run)[0].placeholders == (-999,)
    assert auc_of(run.model, stream(age, 500, 2)) > 0.9


@pytest.mark.parametrize(
    "spell",
    [
        lambda signal, chance: 0 if chance < 0.9 else 1900 + 300 * signal,
        lambda signal, chance: 0 if chance < 0.3 else income(signal),
        lambda signal, chance: 99 if chance < 0.08 else 18 + int(72 * chance),
        choice(0, 1, 1),
        choice(-1, 0, 1),
        choice("01011", "02134", "60611", "90210"),
        choice("NO", "SE", "DK"),
        choice("F", "M"),
        choice("Y", "N", "T"),
        choice("?", "a", "b"),
        lambda signal, _: f"${income(signal)}",
        choice("北京市朝阳区", "上海市浦东新区", "广州市天河区", "深圳"),
    ],
)
def test_ordinary_values_need_no_newer_scorer(spell):
    assert learned(spell, steps=1).learner.document().format == 2


@pytest.mark.parametrize("settings", [{}, {"fields": {"f": "category"}}], ids=["found", "declared"])
@pytest.mark.parametrize(
    "values", [(None, "ZA", "NA"), ("low", "high", "none"), ("389", "250", "0389")], ids=str
)
def test_values_that_look_alike_stay_apart(values, settings):
    run = learned(choice(*values), **settings)
    first, _, last, missing = chances(run, *values, None)
    assert first < 0.2 and last > 0.8 and missing != last
    assert not [value for value in values if f'"{value}"' in run.model.to_json()]


def test_na_stays_missing_in_a_stream_whose_numbers_hold_it_too():
    records = [r | {"z": "NA"} if r["z"] > 0.5 else r for r in stream(choice("a", "b", "NA"))]
    written, absent = chances(Run(delta=1e-6).learn(records), "NA", None)
    assert written == absent > 0.8


def test_a_live_stream_shows_a_marker_that_its_first_batch_could_not():
    def spell(signal, chance):
        return "none" if signal > 1.3 else None if signal < 0 else "abc"[int(3 * chance)]

    run = Run(delta=1e-6, keep=True).live(stream(spell, 8000)).flush()
    assert b"keeps_markers" not in run.documents[0] and own(run)[0].keeps_markers
    assert np.ptp(chances(run, "none", None)) > 0.5


@pytest.mark.parametrize("words", [("No", "Yes"), ("N", "Y"), ("f", "t"), ("off", "on")])
def test_yes_and_no_match_true_and_false(words):
    for taught in words, (False, True):
        run = learned(choice(*taught), steps=4)
        no, yes = chances(run, *words)
        assert [no, yes] == chances(run, False, True) == chances(run, 0, 1) and no < 0.5 < yes


def test_a_unit_is_not_a_multiple():
    for settings in {}, {"fields": {"f": {"min": 0, "max": 90}}}:
        run = learned(lambda signal, _: f"{age(signal)}kg", **settings)
        assert chances(run, "55kg", "55 kg") == chances(run, 55, 55) and chances(run, 55)[0] > 0.9


def test_several_units_are_a_category():
    run = learned(lambda signal, chance: f"{1 + int(99 * chance)} {'GB' if signal > 0 else 'MB'}")
    small, large = chances(run, "50 MB", "50GB")
    assert small < 0.2 and large > 0.8 and "its unit" in meaning(own(run))


@pytest.mark.parametrize(
    ("spell", "groups"),
    [
        (lambda signal, _: f"{round(9 * income(signal)):,}".replace(",", "."), True),
        (lambda signal, _: f"{round(age(signal))}.000", True),
        (lambda signal, chance: round(age(signal) + chance, 3), False),
        (lambda signal, _: f"{signal:.3f}", False),
    ],
)
def test_points_group_whole_amounts_in_a_file_with_semicolons(spell, groups):
    lines = [f"{r['f']};{r['y']}".encode() for r in stream(spell)]
    run = Run(CsvDecoder(["f", "y"], ";"), ["f", "y"], delta=1e-6, steps=1).learn(lines)
    assert (own(run)[0].points_group, own(run)[0].centre > 1000) == (groups, groups)


def test_early_dates_score_alike_as_day_numbers():
    run = learned(lambda signal, _: str(np.datetime64("1950-01-01") + int(5000 * signal)))
    assert chances(run, "1925-03-15", "1972-01-01") == chances(run, 9206, 63_072_000_000)


@pytest.mark.parametrize(
    ("first", "end", "settings"),
    [(0x4E00, "", {}), (0x3041, ", OK。", {}), (0x0E01, "", {"fields": {"f": "text"}})],
    ids=["Chinese", "Japanese", "Thai"],
)
def test_a_script_without_spaces_is_text(first, end, settings):
    words = [chr(first + i) + chr(first + 20 + i) for i in range(20)]

    def spell(signal, chance):
        chosen = [words[2 + int(chance * 18**place) % 18] for place in range(1, 6)]
        return "".join([*chosen[:2], words[signal > 0], *chosen[2:]]) + end

    run = learned(spell, **settings)
    assert own(run)[0].unspaced and auc_of(run.model, stream(spell, 500, 1)) > 0.83
