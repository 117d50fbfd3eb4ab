"""Finds the steps of a River pipeline that would break the guarantee."""

from collections.abc import Collection, Iterator
from typing import Any

from river import compose, feature_extraction, preprocessing

from streamdp.errors import PrivacyError
from streamdp.river.classifier import DPClassifier

# Matched by exact type, because a subclass may keep state.
STATELESS = {
    compose.Discard,
    compose.Prefixer,
    compose.Renamer,
    compose.Select,
    compose.SelectType,
    compose.Suffixer,
    feature_extraction.BagOfWords,
    feature_extraction.PolynomialExtender,
    preprocessing.Binarizer,
    preprocessing.FeatureHasher,
    preprocessing.Normalizer,
}


def check_pipeline(model: Any, *, trusted: Collection[Any] = ()) -> None:
    """Raise PrivacyError unless `model` is one DPClassifier behind steps that keep no state.

    A scaler or an encoder remembers records without noise; bagging and oversampling use them
    twice. `trusted` lists the functions and step types that you know to see one record at a time.
    """
    *steps, last = _steps(model)
    if type(last) is not DPClassifier:
        raise PrivacyError(
            f"the last step is {type(last).__name__}, not a DPClassifier. A wrapper around one "
            "can repeat records, choose among them, or remember them"
        )
    leaves = [leaf for step in steps for leaf in _leaves(step)]
    if unsafe := [type(leaf).__name__ for leaf in leaves if not _is_safe(leaf, trusted)]:
        raise PrivacyError(
            f"these steps may learn from records without noise: {', '.join(unsafe)}. Remove them "
            "(DPClassifier scales and encodes privately), or list them in `trusted`"
        )
    if last._core.settings.privacy.seed is not None:
        raise PrivacyError("the DPClassifier has a seed, so it is not private")


def _steps(step: Any) -> Iterator[Any]:
    if type(step) is compose.Pipeline and step.steps:
        for inner in step.steps.values():
            yield from _steps(inner)
    else:
        yield step


def _leaves(step: Any) -> Iterator[Any]:
    for inner in _steps(step):
        if type(inner) in (compose.TransformerUnion, compose.TransformerProduct):
            for branch in inner.transformers.values():
                yield from _leaves(branch)
        else:
            yield inner


def _is_safe(step: Any, trusted: Collection[Any]) -> bool:
    kind = type(step)
    if kind in trusted or (kind is compose.FuncTransformer and step.func in trusted):
        return True
    return kind in STATELESS or (
        kind is preprocessing.OneHotEncoder and step.categories is not None
    )
