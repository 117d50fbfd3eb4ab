"""Finds the steps of a River pipeline that would break the guarantee."""

import inspect
from collections.abc import Callable, Collection, Iterator
from functools import wraps
from typing import Any

from river import base, compose, feature_extraction, preprocessing

from streamdp.errors import PrivacyError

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
_WRAPPER = "A wrapper around one can repeat records, choose among them, or remember them"


class PrivateClassifier(base.Classifier):
    """What this module needs to know of DPClassifier, which depends on it."""

    seed: int | None


def check_pipeline(model: Any, *, trusted: Collection[Any] = ()) -> None:
    """Raise PrivacyError unless `model` is one DPClassifier behind steps that keep no state.

    A scaler or an encoder remembers records without noise; bagging and oversampling use them
    twice. `trusted` lists the functions and step types that you know to see one record at a time.
    """
    *steps, last = _steps(model)
    if PrivateClassifier not in type(last).__bases__:
        name = type(last).__name__
        raise PrivacyError(f"the last step is {name}, not a DPClassifier. {_WRAPPER}")
    leaves = [leaf for step in steps for leaf in _leaves(step)]
    if unsafe := [type(leaf).__name__ for leaf in leaves if not _is_safe(leaf, trusted)]:
        raise PrivacyError(
            f"these steps may learn from records without noise: {', '.join(unsafe)}. Remove them "
            "(DPClassifier scales and encodes privately), or list them in `trusted`"
        )
    if last.seed is not None:
        raise PrivacyError("the DPClassifier has a seed, so it is not private")


def refuse_leaky_callers() -> None:
    """Looks at who is calling, since River tells a model nothing of what it has been put in."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name not in ("learn_one", "learn_many"):
            continue
        caller = frame.f_locals.get("self")
        if isinstance(caller, compose.Pipeline):
            _refuse_learning_steps(_flattened(caller)[:-1])
        elif isinstance(caller, base.Estimator) and _is_rivers(type(caller)):
            name = type(caller).__name__
            raise PrivacyError(f"a DPClassifier cannot learn inside {name}. {_WRAPPER}")


def _checked(build: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(build)
    def checked_build(pipeline: compose.Pipeline, *added: Any) -> Any:
        result = build(pipeline, *added)
        if (steps := _flattened(pipeline)) and isinstance(steps[-1], PrivateClassifier):
            _refuse_learning_steps(steps[:-1])
        return result

    return checked_build


# A pipeline gets its steps in these three ways, and none asks the step that it adds.
for _method in "__init__", "__or__", "__ror__":
    setattr(compose.Pipeline, _method, _checked(getattr(compose.Pipeline, _method)))


def _refuse_learning_steps(steps: list[Any]) -> None:
    leaves = [leaf for step in steps for leaf in _leaves(step)]
    if unsafe := [type(leaf).__name__ for leaf in leaves if _learns(leaf)]:
        raise PrivacyError(
            f"these steps learn from records without noise, and a pickle or a score would show "
            f"it: {', '.join(unsafe)}. Remove them: DPClassifier scales and encodes privately"
        )


def _learns(step: Any) -> bool:
    """The user's own function or step is let be, unless it has a way to learn."""
    kind = type(step)
    if _is_rivers(kind):
        return kind is not compose.FuncTransformer and not _is_safe(step, ())
    # What a step inherits from River's base classes does nothing.
    methods = filter(None, (getattr(step, name, None) for name in ("learn_one", "learn_many")))
    return any(not str(method.__module__).startswith("river.base.") for method in methods)


def _is_rivers(kind: type) -> bool:
    return kind.__module__.startswith("river.")


def _flattened(pipeline: compose.Pipeline) -> list[Any]:
    return [inner for step in pipeline.steps.values() for inner in _steps(step)]


def _steps(step: Any) -> Iterator[Any]:
    if type(step) is compose.Pipeline and step.steps:
        yield from _flattened(step)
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
