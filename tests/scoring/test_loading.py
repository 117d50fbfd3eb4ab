"""The one check of a model document, by every way that loads one."""

import json
import tracemalloc

import numpy as np
import pytest

from streamdp import DPClassifier, Model
from streamdp.errors import SettingsError
from streamdp.scoring import predictor
from tests.harness import Run
from tests.scoring.applicants import applicants
from tests.scoring.mutations import explain, is_refused, mutations, score
from tests.serving.models import model
from tests.support import FIXTURES, FULL_SIZE, ROOT, free_port, streamdp
from tests.synthetic import far_tailed

VECTORS = sorted((ROOT / "docs/test-vectors").glob("*.json"))


def changed(*path, to):
    holder = document = json.loads(model(1))
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = to
    return json.dumps(document)


def with_fields(**fields):
    return changed("encoder", to=fields)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (changed("encoder", "numbers", 0, "scale", to=0), "a number's scale is not above 0"),
        (changed("weights", 0, slice(2), to=[1e308, -1e308]), "in its weights is too large"),
        (changed("spread", to={"percentiles": {"a": [1e300] * 15}}), "in its spread is too large"),
        (changed("spread", to={"shares": [1, 1]}), "its spread does not fit its terms"),
        (changed("terms", 0, to="other"), "its terms are not those of its encoder"),
    ],
    ids=["scale", "weights", "percentiles", "shares", "terms"],
)
def test_every_way_to_load_a_model_gives_the_same_refusal(tmp_path, text, cause):
    (path := tmp_path / "model.json").write_text(text)
    for command in (
        ["predict", "--model", path],
        ["evaluate", "--label", "y", "--model", path],
        ["explain", "--model", path],
        ["serve", "--listen", free_port(), "--model", path],
        ["run", "--epsilon", 9, "--label", "y", "--warm-start", path],
    ):
        done = streamdp(*command, stdin='{"a": 1, "y": 1}\n')
        assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr
    for load in Model.load, lambda path: DPClassifier(epsilon=9, warm_start=path):
        with pytest.raises(SettingsError, match=cause):
            load(path)


def test_every_released_model_loads():
    paths = list(FIXTURES.rglob("*.json"))
    assert len(paths) > 7 and all(Model.load(path).classes for path in paths)


def test_a_model_of_the_largest_numbers_loads_and_is_explained():
    features = {"r": "raw", "n": "number", "b": {"min": -1e307, "max": 1e307}}
    records = [dict.fromkeys(features, 1e300 * (i % 3)) | {"y": i % 2} for i in range(3000)]
    run = Run(epsilon=9, features=features, step_size=1e15, clip=1e15).learn(records)
    assert not is_refused(run.model.to_json(), records[:3], [score, explain])


def test_a_tail_beyond_all_cuts_leaves_every_model_readable():
    run = Run(keep=True, epsilon=30, batch_size=1000).learn(records := far_tailed(16_000))
    assert not any(is_refused(text, records[:3], [score]) for text in run.documents)


def test_bounds_too_near_to_give_a_scale_are_refused_at_the_start():
    with pytest.raises(SettingsError, match="with min below max"):
        Run(features={"a": {"min": 0, "max": 5e-324}})


def test_fields_whose_terms_share_a_name_keep_their_own_weights():
    features = {"a": "number", "a:trend": "raw", "c": ["u", "v"], "c=u": "raw"}
    rows = np.random.default_rng(0).integers(2, size=(3000, 3)).tolist()
    records = [{"a": a, "a:trend": 0, "c": "uv"[c], "c=u": y, "y": y} for a, c, y in rows]
    run = Run(epsilon=9, features=features).learn(records)
    encoding = run.learner.encoding
    owned = np.concatenate(list(map(encoding.terms_of, encoding.fields)))
    assert sorted(owned) == list(range(encoding.size - 1))
    assert not is_refused(run.model.to_json(), records[:3], [score, explain])


def peak_megabytes_of_refusal(load, cause):
    tracemalloc.start()
    try:
        with pytest.raises(SettingsError, match=cause):
            load()
        return tracemalloc.get_traced_memory()[1] >> 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"hashed": [{"name": "a"}], "buckets": 500_000}, "not those of its encoder"),
        ({"text": [{"name": "a" * 9999, "buckets": 9999}]}, "not those of its encoder"),
        ({"listed": [{"name": "a" * 9999, "values": ["v"] * 9999}]}, "not those of its encoder"),
        ({"tags": [{"name": "a", "buckets": 500_000}] * 999}, "more than 500,000 weights"),
        ({"raw": ["a"] * 20_000}, "more than 4,096 fields"),
        ({"raw": [[]] * 1_000_000, "more": [{}] * 700_000}, "more than 8,000,000 values"),
    ],
)
def test_a_document_cannot_ask_for_much_more_memory_than_its_length(fields, cause):
    text = with_fields(**fields).encode()
    assert peak_megabytes_of_refusal(lambda: Model.from_json(text), cause) < 2


def test_of_a_file_of_3_gb_only_the_end_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(predictor, "MAX_DOCUMENT_BYTES", 20 << 20)
    with (path := tmp_path / "model.json").open("wb", buffering=0) as file:
        file.seek(3 << 30)
        file.write(model(1))
        assert peak_megabytes_of_refusal(lambda: Model.load(path), "longer than 20 MiB") < 40
        file.write(b"\n%b\n\n" % model(2).ljust(2 << 20))
        assert Model.load(path).step == 2
    assert peak_megabytes_of_refusal(lambda: Model.load("/dev/zero"), "longer than 20 MiB") < 40


@pytest.mark.parametrize("path", [*VECTORS, None], ids=lambda path: path.stem if path else "new")
def test_a_document_with_any_number_or_size_changed_is_refused_or_scores_soundly(path):
    if path:
        vector = json.loads(path.read_text())
        document, records = vector["model"], [case["record"] for case in vector["cases"][:3]]
    else:
        records = applicants(3, seed=1)
        document = json.loads(Run(epsilon=3).learn(applicants(3000)).model.to_json())
    uses = [score, explain] if FULL_SIZE else [score]
    assert not is_refused(json.dumps(document), records, uses)
    outcomes = set()
    for place, value, text in mutations(document):
        print(place, str(value)[:20])  # shown if it fails
        if FULL_SIZE or place[0] in ("encoder", "spread", "weights", "classes"):
            outcomes.add(is_refused(text, [*records, {}], uses))
    assert outcomes == {True, False}
