import copy
import datetime
import json
import pickle
import time

import pandas as pd
import pytest

from streamdp import DPClassifier, PrivacyError
from tests.counting import uses
from tests.harness import raw

EXACT = {"epsilon": 1e9, "delta": 0, "quality_share": 0, "features": raw(3), "batch_size": 10}
EXACT |= {"step_size": 1e-6, "momentum": 0, "averaging": "none", "intercept": False}


def published(model):
    model.flush()
    return json.loads(model.to_model().to_json())


def test_a_record_belongs_to_the_period_in_which_it_was_given(monkeypatch, caplog):
    people = {"person": "id", "max_per_person": 2, "per": datetime.timedelta(hours=1)}
    model = DPClassifier(**EXACT, **people, lifetime_epsilon=2e9)
    for minute, axis in (0, 0), (59, 2), (61, 1), (30, 2), (119, 2), (121, 2), (30, 2):
        monkeypatch.setattr(time, "time", lambda minute=minute: 1e9 + 60 * minute)
        for _ in range(3):
            model.learn_one({"id": 42, f"x{axis}": 1}, True)
    document = published(model)
    assert uses(document) == pytest.approx([2, 2, 0], abs=0.01)
    assert (document["records"], document["privacy"]["lifetime_epsilon"]) == (15, 2e9)
    assert caplog.text.count("stopped for good") == 1
    assert model.predict_one({"x0": 1}) is True
    assert model.clone().per == people["per"]


def test_an_event_counts_once_in_dicts_and_in_frames_of_any_dtype():
    model = DPClassifier(**EXACT, event_id="event")
    for event in 0, 1, 1:
        model.learn_one({"event": event, "x0": 1}, True)
    model.learn_many(pd.DataFrame({"event": [0, 1, None], "x1": 1.0}), [True] * 3)
    model.learn_many(pd.DataFrame({"event": ["1", "2", "2"], "x2": 1.0}), [True] * 3)
    narrow = pd.Series([2**24 + 1], dtype="float32")
    model.learn_many(pd.DataFrame({"event": narrow, "x1": 1.0}), [True])
    assert uses(published(model)) == pytest.approx([2, 0, 1], abs=0.01)


@pytest.mark.parametrize("restore", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_knows_no_events_so_it_only_predicts(restore):
    model = DPClassifier(**EXACT, event_id="event")
    model.learn_one({"event": "a", "x0": 1}, True)
    model.flush()
    restored = restore(model)
    assert restored.predict_proba_one({"x0": 1}) == model.predict_proba_one({"x0": 1})
    with pytest.raises(PrivacyError, match="which events"):
        restored.learn_one({"event": "a", "x0": 1}, True)
