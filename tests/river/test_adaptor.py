"""River's adaptor to scikit-learn gives a model that has learned from every row."""

import pickle

import numpy as np
import pandas as pd
import pytest
from river.compat import convert_river_to_sklearn
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from streamdp import DPClassifier, PrivacyError, SettingsError


def table(count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal([0, 50, 0], [1, 10, 1], (count, 3))
    return X, (X[:, 0] + (X[:, 1] - 50) / 10 + rng.normal(0, 0.3, count) > 0).astype(int)


def adaptor(**settings):
    return convert_river_to_sklearn(DPClassifier(1.0, seed=1, **settings))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([0, 1], None),
        ([False, True], None),
        ([1, 2], None),
        (["stays", "goes"], None),
        (["stays", "goes"], ["stays", "goes"]),
        ([0, 1], ["stays", "goes"]),
    ],
)
def test_fit_learns_from_every_row_whatever_the_labels(labels, classes):
    (X, y), (new, truth), labels = table(3333), table(500, seed=1), np.array(labels)
    model = adaptor(classes=classes).fit(pd.DataFrame(X), labels[y])
    assert model.instance_._model.to_model().records == 3333
    for each in model, pickle.loads(pickle.dumps(model)):
        chances = each.predict_proba(pd.DataFrame(new))
        assert chances.sum(axis=1) == pytest.approx(1)
        assert roc_auc_score(truth, chances[:, list(each.classes_).index(labels[1])]) > 0.95
        assert each.score(pd.DataFrame(new), labels[truth]) > 0.88


def test_more_classes_and_cross_validation():
    X, _ = table(6000)
    y = np.array(["low", "middle", "high"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    model = adaptor(classes=["low", "middle", "high"])
    assert cross_val_score(model, X, y, cv=2, scoring="roc_auc_ovr").min() > 0.9
    assert clone(model).fit(X, y).instance_.to_model().records == 6000


def test_the_tables_of_partial_fit_make_one_batch_and_none_may_come_twice():
    (X, y), model = table(3000), adaptor()
    for start in range(0, 3000, 100):
        model.partial_fit(X[start : start + 100], y[start : start + 100], classes=[0, 1])
    with pytest.raises(PrivacyError, match="second epoch"):
        model.partial_fit(X[:100], y[:100])
    assert model.score(*table(500, seed=1)) > 0.88
    learned = model.instance_.to_model()
    assert (learned.records, learned.step) == (3000, 1)


def test_settings_and_the_exported_model_go_by_the_columns_names():
    X, y = table(3000)
    frame = pd.DataFrame(X, columns=["race", "age", "shoe"])
    model = adaptor(ignore=["race"]).fit(frame, y)
    exported = model.instance_.to_model()
    assert exported._document.encoder.names == ["age", "shoe"]
    chances = exported.predict_proba_many(frame[:50]).to_numpy()
    assert model.predict_proba(frame[:50]) == pytest.approx(chances) and np.ptp(chances[:, 1]) > 0.3
    with pytest.raises(SettingsError, match="X has no names"):
        adaptor(ignore=["race"]).fit(X, y)


def test_fit_refuses_a_model_that_has_learned():
    (X, y), model = table(1000), DPClassifier(1.0, seed=1)
    model.learn_many(pd.DataFrame(X), y)
    model.flush()
    with pytest.raises(PrivacyError, match="has learned already"):
        convert_river_to_sklearn(model).fit(X, y)


def test_a_model_whose_few_rows_still_wait_says_so(caplog):
    X, y = table(300)
    adaptor().partial_fit(X, y, classes=[0, 1]).predict(X[:2])
    assert "has learned nothing yet" in caplog.text
