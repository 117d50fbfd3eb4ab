"""One noisy step for each batch: the method of Song, Chaudhuri and Sarwate (2013).

The records of several steps are held as one window, on which discovery and the measures of
quality are taken. Only the first window's steps wait for its end, if fields have to be found.
"""

import math
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from streamdp.limits import MAX_BATCH_SIZE
from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.fields.base import DenseField, SparseField
from streamdp.schema.fit import Fit
from streamdp.schema.messages import Preconditioner, Result, Update
from streamdp.schema.queries import Held
from streamdp.schema.spec import ModelSpec
from streamdp.training import measuring, sizes, watch
from streamdp.training.carry import carried
from streamdp.training.discovery.intake import Intake
from streamdp.training.discovery.survey import survey
from streamdp.training.state import Iterate, LearnerState

STEP_SIZE = 4.0
# A default batch is large enough for the noise in its mean gradient to be 1/20 of the clip.
SIGNAL_TO_NOISE, SMALLEST_DEFAULT_BATCH = 20, 64
# The recent average gives step t the weight 4/(t + 3). So that it follows drift, the weight has
# a floor, which keeps its memory to 50 batches or 10,000 records, whichever is more.
RECENT_STEPS, REMEMBERED_BATCHES, REMEMBERED_RECORDS = 4, 50, 10_000
LARGEST_WEIGHT = 1e30
FIELD_LENGTH, CATEGORY_GAIN, INTERCEPT_GAIN = 0.65, 1.1, 0.35
LEAST_CENTRED = 0.02  # a centred bucket is dense, which a rarer one is not worth


def batch_noise(spec: ModelSpec, terms: int) -> float:
    """The σ of each value in a sum of gradients that has the whole budget, in clips."""
    return (
        2 * spec.plan.noise_multiplier * (math.sqrt(spec.rows * terms + 1) if spec.plan.pure else 1)
    )


def default_batch_size(spec: ModelSpec, terms: int) -> int:
    size = SIGNAL_TO_NOISE * batch_noise(spec, terms)
    if spec.local:
        size = (SIGNAL_TO_NOISE * spec.report_noise / spec.clip) ** 2
    return min(MAX_BATCH_SIZE, max(SMALLEST_DEFAULT_BATCH, math.ceil(size)))


def batch_size(spec: ModelSpec, fit: Fit, topic: str | None = None) -> int:
    learning = spec.settings.learning
    usual = math.ceil(default_batch_size(spec, fit.encoding.size) * spec.noisiness(topic))
    return learning.batch_size or min(usual, learning.max_batch_size or MAX_BATCH_SIZE)


def preconditioner_of(fit: Fit) -> Preconditioner | None:
    """Raw features alone are taken as they are."""
    encoding = fit.encoding
    if all(field.unscaled for field in encoding.fields):
        return None
    mean, gain = fit.means.copy(), np.full(encoding.size, CATEGORY_GAIN)
    for kind, fields, _, terms in encoding.sections(DenseField):
        gain[terms] = np.repeat(list(kind.gains.values()), len(fields))
    for sparse, *_, terms in encoding.sections(SparseField):
        gain[terms] *= sparse.gain * np.sqrt(0.2 / (mean[terms] + 0.1))
        mean[terms] *= mean[terms] > LEAST_CENTRED
    gain /= FIELD_LENGTH * math.sqrt(len(encoding.names))
    if encoding.intercept:
        gain[-1] = INTERCEPT_GAIN
    return Preconditioner(mean, gain)


def stepped(
    spec: ModelSpec,
    fit: Fit,
    iterate: Iterate,
    by: Preconditioner | None,
    total: Array,
    topic: str | None,
) -> tuple[Fit, Iterate]:
    """The divisor is the full batch size, so a partial batch makes a smaller step."""
    learning, size, t = spec.settings.learning, batch_size(spec, fit), iterate.steps + 1
    # A noisier topic's mean is weighted by the inverse of its variance.
    own, noisiness = batch_size(spec, fit, topic), spec.noisiness(topic)
    gradient = total / own * min(1.0, own / size / noisiness) ** 2 / noisiness**0.5
    if by is not None:
        gradient = gradient * by.gain
        gradient[:, -1] -= gradient @ by.mean  # without an intercept, all means are 0
    # Whatever the batch, each record moves the weights as far, but never past 0 for the penalty.
    momentum, usual = learning.momentum or 0.0, default_batch_size(spec, fit.encoding.size)
    rate = STEP_SIZE * min(1.0, size / usual) * (1 - momentum) / spec.clip
    rate = learning.step_size or min(rate, 1 / (learning.l2 or 1e-30))
    rate /= {"constant": 1, "1/sqrt(t)": math.sqrt(t), "1/t": t}[learning.schedule or "constant"]
    velocity = momentum * iterate.velocity + gradient + learning.l2 * iterate.weights
    # A step size that diverges must still leave weights that JSON can hold.
    weights = within(
        learning.radius, (iterate.weights - rate * velocity).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
    )
    floor = min(1 / REMEMBERED_BATCHES, size / REMEMBERED_RECORDS)
    recent = max(RECENT_STEPS / (t + RECENT_STEPS - 1), floor)
    newest = {"none": 1.0, "polyak": 1 / t, "recent": recent}[learning.averaging or "recent"]
    average = (1 - newest) * fit.weights + newest * weights
    precision = min(
        fit.precision + size * t, (REMEMBERED_RECORDS * 3 / spec.plan.noise_multiplier) ** 2
    )
    return replace(fit, weights=average, precision=precision), Iterate(weights, velocity, t)


def within(radius: float | None, weights: Array) -> Array:
    norm = float(np.linalg.norm(weights))
    return weights * (radius / norm) if radius is not None and norm > radius else weights


def iterate_of(state: LearnerState) -> Iterate:
    """A model that took many steps on each batch goes on from its weights."""
    weights = state.fit.weights
    return state.iterate or Iterate(
        weights, 0 * weights, REMEMBERED_BATCHES * bool(state.fit.precision)
    )


def adopted(state: LearnerState, surveyed: Fit) -> tuple[Fit, Iterate]:
    """The state's own weights, in the encoding that a window's survey has found."""
    old, iterate = state.fit, iterate_of(state)
    stacked = np.vstack([old.weights, iterate.weights, iterate.velocity])
    average, weights, velocity = np.split(
        carried(replace(old, weights=stacked), surveyed).weights, 3
    )
    fit = replace(surveyed, weights=average, precision=old.precision)
    return fit, Iterate(weights, velocity, iterate.steps)


class PlainLesson:
    """`state` gives the newest model, which each step of this lesson has reached before the next."""

    def __init__(
        self,
        spec: ModelSpec,
        state: Callable[[], LearnerState],
        held: Held,
        topic: str | None,
        *,
        votes: bool,
    ) -> None:
        self._spec, self._state, self._held, self._topic = spec, state, held, topic
        first = state()
        self._first, self._stage, self._mature = first.fit, first.stage, first.records
        self._intake = Intake(spec, first.fit, held, topic, votes=votes)
        self._by = first.fit.means, preconditioner_of(first.fit)
        self._size = batch_size(spec, first.fit, topic)
        wanted = max(
            spec.slots_for(sizes.FIRST_BATCH, topic), min(first.records, sizes.stretch(spec, topic))
        )
        wanted = min(wanted, sizes.BATCH_BYTES // sizes.bytes_for_record(spec, first.fit.encoding))
        self._length = self._size * max(1, round(wanted / self._size))
        self._waits = spec.discovers and not first.fit.precision
        self._stepped, self.is_over = 0, False

    @property
    def stop(self) -> int:
        return min(
            self._length if self._waits else self._stepped + self._size, self._intake.stretch_end
        )

    def is_due(self, *, overdue: bool) -> bool:
        return overdue and self._waits and self._held.size >= self._size

    def advance(self, *, closing: bool, final: bool = False) -> Update | None:
        spec, held, state = self._spec, self._held, self._state()
        self.is_over = final or held.size >= self._length or (closing and self._waits)
        if held.size > held.stretch_start and (
            self.is_over or held.size == self._intake.stretch_end
        ):
            self._intake.inspect()
        if not (
            self.is_over
            or (not self._waits and (closing or held.size == self._stepped + self._size))
        ):
            return None

        update = Update(held.size - self._stepped, state.stage, state.step, self._topic)
        fit, iterate = state.fit, iterate_of(state)
        if (
            self.is_over
            and spec.discovers
            and state.stage == self._stage
            and self._intake.fit.encoding.names
        ):
            surveyed, changed = watch.find_new_units(self._intake.fit, held.records())
            surveyed = survey(
                spec, watch.in_new_units(surveyed, changed) if changed else surveyed, held.records()
            )
            fit, iterate = adopted(state, surveyed)
            update = replace(update, results=(Result(surveyed, 0.0),))
        if fit.means is not self._by[0]:
            self._by = fit.means, preconditioner_of(fit)
        gradients: list[Noisy] = []
        size = batch_size(spec, fit, self._topic) if self._waits else self._size
        for start in range(self._stepped, held.size if fit.encoding.names else 0, size):
            if gradients:
                fit, iterate = stepped(
                    spec, fit, iterate, self._by[1], gradients[-1].values, self._topic
                )
            batch = held.records(start).part(0, size)
            gradients.append(batch.plain_gradient(fit.encoding, iterate.weights, self._by[1]))
        self._stepped = held.size
        if gradients:
            update = replace(
                update, gradient=gradients[-1], earlier_gradients=tuple(gradients[:-1])
            )
        if not (self.is_over and spec.settings.privacy.quality_share):
            return update

        # A mature model is measured as it was before these records. A young one has moved on.
        if gradients:
            fit = stepped(spec, fit, iterate, self._by[1], gradients[-1].values, self._topic)[0]
        fit = self._intake.fit if self._mature >= 3 * held.size else fit
        scored = (records := held.records()).scored(fit.encoding, fit.weights)
        tallies = measuring.tallied(spec, fit, records, scored)
        return replace(
            update, quality=tuple(tallies), scores=measuring.score_window(spec, fit, records, scored)
        )
