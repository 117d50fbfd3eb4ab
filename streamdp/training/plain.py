"""One noisy step for each batch: the method of Song, Chaudhuri and Sarwate (2013).

The records of several steps are held as one window, on which fields are found and quality is
measured. A window's steps wait for its end only while the model could not yet make use of them.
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
from streamdp.schema.messages import Iterate, Preconditioner, Result, Update
from streamdp.schema.queries import Held, Records, Scored
from streamdp.schema.spec import ModelSpec
from streamdp.training import measuring, sizes, watch
from streamdp.training.carry import carried, within
from streamdp.training.discovery.intake import Intake
from streamdp.training.discovery.survey import survey, with_classes
from streamdp.training.state import LearnerState

STEP_SIZE = 4.0
# A default batch is large enough for the noise in its mean gradient to be 1/20 of the clip.
SIGNAL_TO_NOISE, SMALLEST_DEFAULT_BATCH = 20, 64
# The recent average gives step t the weight 4/(t + 3). So that it follows drift, the weight has
# a floor, which keeps its memory to 50 batches or 10,000 records, whichever is more.
RECENT_STEPS, REMEMBERED_BATCHES, REMEMBERED_RECORDS = 4, 50, 10_000
LARGEST_WEIGHT = 1e30  # a step size that diverges must still leave weights that JSON can hold
# The usual norm of one field's terms after their gains, and the gains that no dense kind sets.
FIELD_LENGTH, CATEGORY_GAIN, INTERCEPT_GAIN = 0.65, 1.1, 0.35
# A bucket that this share of the records hold has the gain above. A rarer one has more, up to that
# of the least share.
USUAL_SHARE, LEAST_SHARE = 0.2, 0.1
LEAST_CENTRED = 0.02  # a centred bucket is dense, which a rarer one is not worth
PURE_FIRST_WINDOW = 6  # with δ = 0 scales are hard to find, so a backlog's first window is longer
MATURE_WINDOWS = 3  # with so many behind it, a model changes little within one
SNAPSHOT_GROWTH = 1.4  # in slots, from one model that a window keeps for measuring to the next
FEW_USABLE = 0.2  # of the slots. Below it, the next window may hold nothing but noise
# Later steps cancel none of the noise of δ = 0. So its default steps are shorter, and buckets,
# which get all of the noise and few of the records, learn more slowly still.
PURE_STEP, PURE_CATEGORY_GAIN = 0.3, 0.6


def default_batch_size(spec: ModelSpec, terms: int) -> int:
    if spec.local:  # every report has noise of its own
        size = (SIGNAL_TO_NOISE * spec.report_noise / spec.clip) ** 2
    else:
        spread = math.sqrt(spec.rows * terms + 1) if spec.plan.pure else 1
        size = SIGNAL_TO_NOISE * 2 * spec.plan.noise_multiplier * spread
    return min(MAX_BATCH_SIZE, max(SMALLEST_DEFAULT_BATCH, math.ceil(size)))


def batch_size(spec: ModelSpec, fit: Fit, topic: str | None = None) -> int:
    learning = spec.settings.learning
    if learning.batch_size:
        return learning.batch_size
    usual = math.ceil(default_batch_size(spec, fit.encoding.size) * spec.noisiness(topic))
    return min(usual, learning.max_batch_size or MAX_BATCH_SIZE)


def preconditioner_of(spec: ModelSpec, fit: Fit) -> Preconditioner | None:
    """Raw features alone are taken as they are."""
    encoding = fit.encoding
    if encoding.is_raw:
        return None
    mean = fit.means * encoding.intercept
    gain = np.full(encoding.size, PURE_CATEGORY_GAIN if _is_slowed(spec) else CATEGORY_GAIN)
    for kind, fields, _, terms in encoding.sections(DenseField):
        gain[terms] = np.repeat(list(kind.gains.values()), len(fields))
    for sparse, *_, terms in encoding.sections(SparseField):
        gain[terms] *= sparse.gain * np.sqrt(USUAL_SHARE / (mean[terms].clip(0) + LEAST_SHARE))
        mean[terms] *= mean[terms] > LEAST_CENTRED
    gain /= FIELD_LENGTH * math.sqrt(len(encoding.names))
    if encoding.intercept:
        gain[-1] = INTERCEPT_GAIN
    return Preconditioner(mean, gain)


def _is_slowed(spec: ModelSpec) -> bool:
    """Reports are not, since they come in few batches."""
    return spec.plan.pure and not spec.local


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
    gradient = total / size
    if topic is not None:
        # A noisier topic's mean is weighted by the inverse of its variance, and by less again,
        # since its batches are too rare for its correlated noise to cancel as the others' does.
        longer, noisiness = batch_size(spec, fit, topic) / size, spec.noisiness(topic)
        gradient *= min(1.0, longer / noisiness) ** 2 / noisiness**0.5 / longer
    if by is not None:
        gradient *= by.gain
        gradient[:, -1] -= gradient @ by.mean
    velocity = (learning.momentum or 0) * iterate.velocity + gradient
    velocity += learning.l2 * iterate.weights
    rate = learning.step_size or _default_step_size(spec, fit, size, by)
    rate /= {"1/sqrt(t)": math.sqrt(t), "1/t": t}.get(learning.schedule or "constant", 1)
    weights = iterate.weights - rate * velocity
    weights = within(learning.radius, weights.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT))

    floor = min(1 / REMEMBERED_BATCHES, size / REMEMBERED_RECORDS)
    recent = max(RECENT_STEPS / (t + RECENT_STEPS - 1), floor)
    newest = {"none": 1.0, "polyak": 1 / t, "recent": recent}[learning.averaging or "recent"]
    average = (1 - newest) * fit.weights + newest * weights
    # Where there are surveys, they keep the account of precision.
    precision = fit.precision + (0 if spec.discovers else (size / spec.plan.noise_multiplier) ** 2)
    return replace(fit, weights=average, precision=precision), Iterate(weights, velocity, t)


def _default_step_size(spec: ModelSpec, fit: Fit, size: int, by: Preconditioner | None) -> float:
    """Whatever the batch, each record moves the weights as far."""
    learning = spec.settings.learning
    rate = STEP_SIZE / spec.clip * min(1.0, size / default_batch_size(spec, fit.encoding.size))
    rate *= (1 - (learning.momentum or 0)) * (PURE_STEP if by and _is_slowed(spec) else 1)
    return rate / max(1.0, rate * learning.l2)  # or the penalty would carry the weights past 0


def iterate_of(state: LearnerState) -> Iterate:
    """A model that took many steps on each batch goes on from its weights."""
    weights = state.fit.weights
    return state.iterate or Iterate(weights, 0 * weights, REMEMBERED_BATCHES * bool(weights.any()))


def adopted(state: LearnerState, surveyed: Fit) -> tuple[Fit, Iterate]:
    """The state's own weights, in the encoding that a window's survey has found."""
    old, iterate = state.fit, iterate_of(state)
    stacked = replace(old, weights=np.vstack([old.weights, iterate.weights, iterate.velocity]))
    average, weights, velocity = np.split(carried(stacked, surveyed).weights, 3)
    return replace(surveyed, weights=average), Iterate(weights, velocity, iterate.steps)


def taken_up(state: LearnerState, result: Result) -> tuple[Fit, Iterate]:
    return (result.fit, result.iterate) if result.iterate else adopted(state, result.fit)


class PlainLesson:
    """One window. `state` gives the model, which each update has reached before the next."""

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
        self._votes, self._stepped, self.is_over = votes, 0, False
        first = state()
        self._begin(first)
        self._earlier_records, fit = first.records, first.fit
        self._models = {0: fit}  # by the first slot that each has not learned from
        is_idle = fit.usable_share < FEW_USABLE and not spec.settings.learning.chooses_steps
        self._waits = spec.discovers and (is_idle or not fit.precision)
        # Windows double with the stream, up to a stretch, and hold whole batches.
        self._shortest = spec.slots_for(sizes.FIRST_BATCH, topic)
        is_patient = self._waits and spec.plan.pure and not spec.settings.learning.batch_size
        wanted = max(first.records, self._shortest * (PURE_FIRST_WINDOW if is_patient else 1))
        fitting = sizes.BATCH_BYTES // sizes.bytes_for_record(spec, fit.encoding)
        self._size = batch_size(spec, fit, topic)
        batches = min(wanted, sizes.stretch(spec, topic), fitting) // self._size
        self._length = self._size * max(1, batches)

    @property
    def stop(self) -> int:
        return min(self._next_update, self._intake.stretch_end)

    @property
    def _next_update(self) -> int:
        return self._length if self._waits else self._stepped + self._size

    def is_due(self, *, overdue: bool) -> bool:
        return self._waits and self._held.size >= (self._size if overdue else self._shortest)

    def advance(self, *, closing: bool, final: bool = False) -> Update | None:
        spec, held, state = self._spec, self._held, self._state()
        if state.stage != self._stage:  # a header, a worker or a topic has changed the fields
            self._begin(state)
        is_due = closing or final or held.size >= self._next_update
        self.is_over = final or (is_due and (self._waits or held.size >= self._length))
        if held.size > held.stretch_start and (
            self.is_over or held.size >= self._intake.stretch_end
        ):
            self._intake.inspect()
        if not is_due:
            return None

        update = Update(held.size - self._stepped, state.stage, state.step, self._topic)
        fit, iterate = state.fit, iterate_of(state)
        if self.is_over and spec.discovers and self._intake.fit.encoding.names:
            surveyed = self._surveyed()
            gained = sizes.precision_of(surveyed, held.records())
            fit, iterate = adopted(state, replace(surveyed, precision=fit.precision + gained))
            result = self._caught_up(fit, iterate) if self._waits and gained else Result(fit, 0.0)
            update, fit = replace(update, results=(result,)), result.fit
        if update.records and not self._waits:
            update = replace(update, gradient=self._sum(fit, iterate, self._stepped, held.size))
        self._stepped = held.size
        return self._measured(update, fit) if self.is_over else update

    def _begin(self, state: LearnerState) -> None:
        self._stage, fit = state.stage, state.fit
        self._by = fit.means, preconditioner_of(self._spec, fit)
        self._intake = Intake(self._spec, fit, self._held, self._topic, votes=self._votes)

    def _surveyed(self) -> Fit:
        fit, changed = watch.find_new_units(self._intake.fit, self._held.records())
        fit = with_classes(watch.in_new_units(fit, changed), self._held.records())
        return survey(self._spec, fit, self._held.records())

    def _caught_up(self, fit: Fit, iterate: Iterate) -> Result:
        """Takes the steps that have waited. All their sums might not fit in a worker's message."""
        spec, size = self._spec, batch_size(self._spec, fit, self._topic)
        if fit.encoding.intercept and not iterate.steps:
            weights = iterate.weights.copy()
            weights[:, -1] = fit.base_logits
            iterate = replace(iterate, weights=weights)
        for start in range(0, self._held.size, size):
            total = self._sum(fit, iterate, start, start + size).values
            fit, iterate = stepped(spec, fit, iterate, self._by[1], total, self._topic)
        return Result(fit, 0.0, iterate)

    def _sum(self, fit: Fit, iterate: Iterate, start: int, stop: int) -> Noisy:
        if fit.means is not self._by[0]:
            self._by = fit.means, preconditioner_of(self._spec, fit)
        if start > SNAPSHOT_GROWTH * max(self._models):
            self._models[start] = fit
        batch = self._held.records().part(start, stop)
        return batch.plain_gradient(fit.encoding, iterate.weights, self._by[1])

    def _measured(self, update: Update, newest: Fit) -> Update:
        """Only by models that have not learned from the records that they score."""
        spec, size = self._spec, self._held.size
        if not spec.settings.privacy.quality_share:
            return update

        def scored_from(start: int) -> tuple[Fit, Records, Scored]:
            fit, records = carried(self._models[start], newest), self._held.records(start)
            return fit, records, records.scored(fit.encoding, fit.weights)

        # The scores are to describe the newest model, from which a young one has moved far.
        latest = size // 2 if self._earlier_records < MATURE_WINDOWS * size else 0
        start = max(slot for slot in self._models if slot <= latest)
        late = scored_from(start)
        whole = scored_from(0) if start and self._models[0].weights.any() else late
        tallies = tuple(measuring.tallied(spec, *whole))
        return replace(update, quality=tallies, scores=measuring.score_window(spec, *late))
