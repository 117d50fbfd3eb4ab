"""Whether an update could have come from a worker of this learner.

Nothing here can tell honest values from plausible ones. It keeps out those with which the learner,
its workers or its scorers could not go on. The model that results must pass schema/validation.py.
"""

import copy

import numpy as np

from streamdp import codec
from streamdp.formats.base import Rejection
from streamdp.limits import MAX_BATCH_SIZE, MAX_WEIGHTS
from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.document import Document
from streamdp.schema.encoding import Encoding
from streamdp.schema.fit import PERCENTILES
from streamdp.schema.messages import Result, Update
from streamdp.schema.quality import COLUMNS
from streamdp.schema.scores import scores_shape
from streamdp.schema.spec import ModelSpec
from streamdp.schema.validation import LARGEST, are_sound, faults_in
from streamdp.training.discovery.percentiles import FIRST_CUTS
from streamdp.training.learner import Learner
from streamdp.training.state import LearnerState

_MOST_SIGMAS = 100  # of noise, in a sum to which each record adds at most 1
_MOST_RESULTS = 2  # before and after a change


def fault_in(update: Update, learner: Learner) -> Rejection | None:
    spec, state = learner.spec, learner.state
    if spec.plain == bool(update.batch_size):
        return Rejection("an update from a worker that learns in another way")
    is_current = update.stage == state.stage
    weights = (update.results[-1].fit if update.results else state.fit).weights
    fits = (
        0 < (update.batch_size or 1) <= MAX_BATCH_SIZE
        and 0 <= update.drift < LARGEST
        and not update.periods
        and update.topic in (None, *spec.plan.topic_epsilon)
        and _has_sound_measures(update, spec)
        and len(update.results) <= _MOST_RESULTS
        and all(_is_result(result, learner, is_current=is_current) for result in update.results)
        # A sum over terms that have since changed is passed over.
        and (not (update.gradient and is_current) or _is_sum(update.gradient, weights.shape))
        and (not (update.results or update.quality or update.scores) or _applies(update, learner))
    )
    return None if fits else Rejection("an update that does not fit the model")


def _has_sound_measures(update: Update, spec: ModelSpec) -> bool:
    scores = update.scores
    return all(
        0 < each.records < 2**63 and _is_sum(each.sums, (len(COLUMNS) + len(each.fields),))
        for each in update.quality
    ) and (
        scores is None
        or (
            0 < scores.records < 2**63
            and (scores.cut is None or 0 < scores.cut < 1)
            and _is_sum(scores.sums, scores_shape(len(spec.classes), scores.cut))
            and abs(scores.sums.values).max() < scores.records + _MOST_SIGMAS * scores.sums.std
        )
    )


def _is_result(result: Result, learner: Learner, *, is_current: bool) -> bool:
    fit, iterate, spec = result.fit, result.iterate, learner.spec
    terms, shape = (fit.encoding.size,), (spec.rows, fit.encoding.size)
    by_weight = [fit.weights, *((iterate.weights, iterate.velocity) if iterate else ())]
    return (
        _is_encoding(fit.encoding, learner)
        and not (is_current and set(learner.encoding.names).difference(fit.encoding.names))
        and result.memory >= 0
        and 0 <= fit.precision < LARGEST
        and (iterate is None or 0 <= iterate.steps < 2**53)
        and all(_is_bounded(each, shape) for each in by_weight)
        and _is_bounded(fit.noise, terms)
        and _is_bounded(fit.means, terms)
        and all(
            each is None or (each.shape == terms and 0 <= each.min() <= each.max() <= 1 + 1e-9)
            for each in (fit.response, fit.seniority)
        )
        and are_sound(fit.notes, fit.encoding, len(spec.classes))
        and all(_is_bounded(each, (len(PERCENTILES),)) for each in fit.percentiles.values())
        and all(
            each.error >= 0
            and (each.shares is None or _is_bounded(each.shares, (len(FIRST_CUTS) - 1,)))
            for each in fit.notes.evidence.values()
        )
    )


def _is_encoding(encoding: Encoding, learner: Learner) -> bool:
    spec, own = learner.spec, learner.encoding
    layout = spec.layout_for(own)
    new_names = set(encoding.names).difference(own.names)
    return (
        (encoding.intercept, encoding.reading) == (own.intercept, own.reading)
        and spec.rows * encoding.size <= MAX_WEIGHTS
        and not (new_names and spec.settings.features)
        and not any(name == layout.label or layout.ignores(name) for name in new_names)
    )


def _applies(update: Update, learner: Learner) -> bool:
    """A copy tries it first, and must then be able to store and publish itself."""
    trial = Learner(learner.spec, copy.copy(learner.state))
    try:
        with np.errstate(all="ignore"):
            trial.apply(update)
            codec.decode(codec.encode(trial.state), LearnerState)
            document = codec.decode(codec.encode(trial.document()), Document)
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError):
        return False
    return trial.weights.size <= MAX_WEIGHTS and not any(faults_in(document))


def _is_sum(noisy: Noisy, shape: tuple[int, ...]) -> bool:
    return 1 / LARGEST < noisy.std < LARGEST and _is_bounded(noisy.values, shape)


def _is_bounded(values: Array, shape: tuple[int, ...]) -> bool:
    return values.shape == shape and bool(np.all(abs(values) <= LARGEST))
