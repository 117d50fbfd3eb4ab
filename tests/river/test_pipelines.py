import pickle

import pytest
from river import (
    base,
    compose,
    ensemble,
    feature_extraction,
    imblearn,
    linear_model,
    preprocessing,
    stats,
)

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
        pipeline = step.clone() | DPClassifier(1)
        check_pipeline(pipeline)
        pipeline.learn_one(x, True)
        pipeline.predict_one(x)
        pickles.add(pickle.dumps(pipeline))
    assert len(pickles) == 1


def test_every_safe_type_is_tried_above():
    tried = {type(s) for step in SAFE for s in getattr(step, "steps", {0: step}).values()}
    assert tried >= STATELESS


class Remembering(base.Transformer):
    def learn_one(self, x):
        self.last = x

    def transform_one(self, x):
        return x


class Forgetful(base.Transformer):
    def transform_one(self, x):
        return x


class OwnPipeline(compose.Pipeline):
    pass


LEAKY = [
    (preprocessing.StandardScaler(), "StandardScaler"),
    (preprocessing.OneHotEncoder(), "OneHotEncoder"),
    (preprocessing.StatImputer(("a", stats.Mean())), "StatImputer"),
    (preprocessing.GaussianRandomProjector(), "GaussianRandomProjector"),
    (compose.Select("a") + feature_extraction.TFIDF(), "TFIDF"),
    (compose.Select("b") + (compose.Select("a") | preprocessing.MinMaxScaler()), "MinMaxScaler"),
    (Remembering(), "Remembering"),
]
WAYS_TO_BUILD = [
    lambda step: step | DPClassifier(1),
    lambda step: compose.Pipeline(step, ("model", DPClassifier(1))),
    lambda step: step | (compose.Select("a") | DPClassifier(1)),
    lambda step: compose.Pipeline(step, compose.Pipeline(DPClassifier(1))),
    lambda step: compose.Pipeline() | step | DPClassifier(1),
    lambda step: OwnPipeline(step, DPClassifier(1)),
]


@pytest.mark.parametrize(("step", "named"), LEAKY, ids=[name for _, name in LEAKY])
@pytest.mark.parametrize("build", WAYS_TO_BUILD)
def test_a_leaky_pipeline_is_refused_when_it_is_built(step, named, build):
    with pytest.raises(PrivacyError, match=named):
        build(step.clone())


def test_one_that_was_put_together_another_way_is_refused_at_its_first_record():
    pipeline = compose.Pipeline(preprocessing.StandardScaler())
    compose.Pipeline.__or__.__wrapped__(pipeline, DPClassifier(1))
    for attempt in check_pipeline, lambda model: model.learn_one({"a": 1.0}, True):
        with pytest.raises(PrivacyError, match="StandardScaler"):
            attempt(pipeline)


@pytest.mark.parametrize(
    "wrapper",
    [
        ensemble.BaggingClassifier(DPClassifier(1), seed=0),
        imblearn.RandomOverSampler(DPClassifier(1), {False: 0.5, True: 0.5}, seed=0),
    ],
    ids=lambda wrapper: type(wrapper).__name__,
)
def test_a_wrapper_is_refused_at_its_first_record(wrapper):
    for attempt in check_pipeline, lambda model: model.learn_one({"a": 1.0}, True):
        with pytest.raises(PrivacyError, match=type(wrapper).__name__):
            attempt(wrapper)


def test_a_wrapper_around_a_model_that_has_begun_is_refused_before_it_learns():
    (model := DPClassifier(1)).learn_one({"a": 1.0}, True)
    wrapper = imblearn.RandomOverSampler(model, {False: 0.5, True: 0.5}, seed=0)
    with pytest.raises(PrivacyError, match="RandomOverSampler"):
        for i in range(10_000):
            wrapper.learn_one({"a": 1.0}, i % 9 == 0)
    model.flush()
    assert model.to_model().records == 0


def test_pipelines_of_other_models_and_steps_that_cannot_learn_are_let_be():
    other = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    other.learn_one({"a": 1.0}, True)
    private = Forgetful() | compose.FuncTransformer(dict) | DPClassifier(1)
    private.learn_one({"a": 1.0}, True)
    private[-1].flush()
    assert other[0].means["a"] == private[-1].to_model().records == 1


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (compose.FuncTransformer(dict) | DPClassifier(1), "FuncTransformer"),
        (Forgetful() | DPClassifier(1), "Forgetful"),
        (DPClassifier(1, seed=1), "seed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_check_also_names_what_it_cannot_vouch_for(model, named):
    with pytest.raises(PrivacyError, match=named):
        check_pipeline(model)


def test_a_function_passes_once_it_is_trusted():
    assert check_pipeline(compose.FuncTransformer(dict) | DPClassifier(1), trusted=[dict]) is None
