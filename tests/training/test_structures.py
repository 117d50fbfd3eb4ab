"""Discovery finds the fields inside JSON texts, lists of objects and objects keyed by ids."""

import csv
import io
import json

import pytest

from streamdp.formats.delimited import CsvDecoder
from tests.harness import Run
from tests.synthetic import auc_of
from tests.training.test_spellings import COUNT, learned, stream


def skus(signal, chance):
    """Of 400, each too rare for a vote. Their halves tell the signal's sign."""
    return [f"sku{200 * (signal > 0) + int(chance * scale) % 200}" for scale in (200, 40_000)]


@pytest.mark.parametrize(
    ("spell", "name", "least"),
    [
        (lambda x, _: json.dumps({"total": x}), "f.total", 0.92),
        (lambda x, _: json.dumps({"value": x}), "f.value", 0.92),
        (lambda x, _: repr({"paid": True, "total": x}), "f.total", 0.92),
        (lambda x, _: json.dumps([0.5, x]), "f.1", 0.92),
        (lambda x, c: [{"n": x / 2}, {"n": x / 2 - c}, {"n": c}], "f.+.n", 0.92),
        (
            lambda x, c: [{"sku": "ab"[x > 0]}, {"sku": "c"}][:: 1 if c > 0.5 else -1],
            "f.*.sku",
            0.8,
        ),
        (lambda x, c: dict.fromkeys(skus(x, c), 2), "f", 0.7),
    ],
)
def test_it_is_learned_and_needs_format_3(spell, name, least):
    run = Run(delta=1e-6).learn(stream(spell, COUNT * (2 if name == "f" else 1)))
    assert name in run.learner.encoding.names and run.learner.document().format == 3
    assert auc_of(run.model, stream(spell, 500, 1)) > least


def test_a_column_of_json_is_voted_on_though_there_is_a_header():
    def spell(signal, chance):
        return json.dumps({"total": signal, f"secret{chance * 1e9:.0f}": 1})

    text, header = io.StringIO(), ["z", "y", "f"]
    csv.DictWriter(text, header).writerows(stream(spell))
    run = Run(CsvDecoder(header), header, delta=1e-6).learn(text.getvalue().encode().splitlines())
    assert set(run.learner.encoding.names) == {"f", "f.total", "z"}
    assert auc_of(run.model, stream(lambda signal, _: {"total": signal}, 500, 1)) > 0.9


def test_ordinary_objects_and_wrappers_leave_the_format_at_2():
    run = learned(lambda signal, chance: {"a": {"double": signal}, "b": chance})
    assert set(run.learner.encoding.names) == {"f.a.double", "f.b", "z"}
    assert run.learner.document().format == 2


def test_a_respelled_column_is_no_new_field():
    run = Run(header=["order_total", "y"])
    run.learner.adopt_header(["orderTotal", "y"])
    assert run.learner.encoding.names == ["order_total"]
