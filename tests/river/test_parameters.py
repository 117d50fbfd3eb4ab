"""The value that a model shows is the one that it uses."""

import json
import pickle

import pytest

from streamdp import DPClassifier, PrivacyError, SettingsError, check_pipeline
from tests.harness import raw, taught
from tests.support import sphere


def document(model):
    return json.loads(model.to_model().to_json())


def assigned(model, changes):
    for name, value in changes.items():
        setattr(model, name, value)
    return model


def cloned(model, changes):
    return model.clone(changes, include_attributes=True)


@pytest.mark.parametrize("change", [assigned, cloned])
def test_an_unused_model_takes_new_values(change):
    model = change(DPClassifier(8, seed=1), {"epsilon": 0.1, "seed": None, "classes": ("a", "b")})
    for copy in model, pickle.loads(pickle.dumps(model)):
        claim = document(copy)["privacy"]
        assert (copy.epsilon, claim["epsilon"], claim["private"]) == (0.1, 0.1, True)
        assert list(copy.predict_proba_one({})) == copy.classes == ["a", "b"]


@pytest.mark.parametrize("change", [assigned, cloned])
@pytest.mark.parametrize(
    "changes", [{"epsilon": 0.1}, {"seed": None}, {"delta": 1e-9}, {"features": raw(2)}], ids=str
)
def test_a_model_that_has_learned_refuses_them(change, changes):
    model = taught(DPClassifier(8, features=raw(3), seed=1), sphere(200))
    model.flush()
    before = model._get_params()
    with pytest.raises(PrivacyError, match=next(iter(changes))):
        change(model, changes)
    assert model._get_params() == before
    with pytest.raises(PrivacyError, match="seed"):
        check_pipeline(model)


def test_a_waiting_record_counts_as_given():
    model = taught(DPClassifier(8), sphere(1))
    model.epsilon = 8.0
    with pytest.raises(PrivacyError):
        model.epsilon = 1


def test_a_bad_value_changes_nothing():
    model = DPClassifier(8)
    with pytest.raises(SettingsError):
        model.epsilon = -1
    assert model.epsilon == document(model)["privacy"]["epsilon"] == 8


def test_a_clone_keeps_its_weights_under_another_batch_size():
    model = taught(DPClassifier(8, features=raw(3), batch_size=10), sphere(200))
    clone = cloned(model, {"batch_size": 50})
    assert document(clone)["weights"] == document(model)["weights"]
    assert (document(taught(clone, sphere(100, seed=1)))["step"], clone.batch_size) == (22, 50)
    assert document(model)["step"] == 20


def test_a_list_or_dict_cannot_be_changed_in_place():
    ignore, features = ["id"], {"ward": ["icu", "er"]}
    model = DPClassifier(1, ignore=ignore, features=features)
    for names in ignore, model.ignore, features["ward"], model.features["ward"]:
        names.append("other")
    assert (model.ignore, model.features) == (["id"], {"ward": ["icu", "er"]})


def test_a_subclass_uses_what_it_passes_on():
    class PerPatient(DPClassifier):
        def __init__(self, epsilon):
            super().__init__(epsilon, delta=1e-12, person="id", max_per_person=1)

    privacy = document(PerPatient(1).clone())["privacy"]
    assert (privacy["delta"], privacy["unit"]) == (1e-12, "person")
