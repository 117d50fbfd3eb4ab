import pickle

import pytest
from river import compose, ensemble, feature_extraction, imblearn, preprocessing, stats

from streamdp import DPClassifier, PrivacyError, check_pipeline
from streamdp.river.pipelines import STATELESS

SAFE = [
    compose.Discard("a"),
    compose.Prefixer("p"),
    compose.Renamer({"a": "b"}),
    compose.Select("a"),
    compose.SelectType(float),
    compose.Suffixer("s"),
    feature_extraction.BagOfWords(on="text"),
    compose.Select("a") | feature_extraction.PolynomialExtender(),
    preprocessing.Binarizer(),
    preprocessing.FeatureHasher(seed=1),
    compose.Select("a") | preprocessing.Normalizer(),
    compose.Select("text") | preprocessing.OneHotEncoder(categories={"text": {"x", "y"}}),
    compose.Select("a") + compose.Select("text"),
    compose.Select("a") * compose.Select("a"),
]


@pytest.mark.parametrize("step", SAFE, ids=lambda step: type(step).__name__)
def test_safe_steps_pass_and_really_remember_nothing(step):
    pickles = set()
    for x in {"a": 1.5, "text": "jane roe"}, {"a": -7.25, "text": "other", "dx_rare_77": 1.0}:
        pipeline = compose.Pipeline(step.clone(), DPClassifier(1))
        check_pipeline(pipeline)
        pipeline.learn_one(x, True)
        pipeline.predict_one(x)
        pickles.add(pickle.dumps(pipeline))
    assert len(pickles) == 1


def test_every_safe_type_is_tried_above():
    tried = {type(s) for step in SAFE for s in getattr(step, "steps", {0: step}).values()}
    assert tried >= STATELESS


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (preprocessing.StandardScaler() | DPClassifier(1), "StandardScaler"),
        (preprocessing.OneHotEncoder() | DPClassifier(1), "OneHotEncoder"),
        (preprocessing.StatImputer(("a", stats.Mean())) | DPClassifier(1), "StatImputer"),
        (preprocessing.GaussianRandomProjector() | DPClassifier(1), "GaussianRandomProjector"),
        ((compose.Select("a") + feature_extraction.TFIDF()) | DPClassifier(1), "TFIDF"),
        (compose.FuncTransformer(dict) | DPClassifier(1), "FuncTransformer"),
        (ensemble.BaggingClassifier(DPClassifier(1)), "BaggingClassifier"),
        (imblearn.RandomOverSampler(DPClassifier(1), {0: 0.5, 1: 0.5}), "RandomOverSampler"),
        (DPClassifier(1, seed=1), "seed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsafe_steps_are_named(model, named):
    with pytest.raises(PrivacyError, match=named):
        check_pipeline(model)


def test_a_function_passes_once_it_is_trusted():
    assert check_pipeline(compose.FuncTransformer(dict) | DPClassifier(1), trusted=[dict]) is None
