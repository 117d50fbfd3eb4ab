"""Applies noisy updates, and gives the snapshot and the document that follow from them."""

import uuid
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from streamdp.errors import SettingsError
from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.document import Document, Spread, guarantee_of
from streamdp.schema.encoding import Encoding
from streamdp.schema.messages import QualityWindow, Snapshot, Training, Update
from streamdp.schema.quality import Estimate
from streamdp.schema.spec import ModelSpec
from streamdp.training import quality
from streamdp.training.discovery import Discovery
from streamdp.training.names import room_for_fields
from streamdp.training.optimiser import LOOSENING, Hyperparameters, Iterates, descend, loosen
from streamdp.training.parameters import Parameters
from streamdp.training.preconditioning import plain_weights
from streamdp.training.scores import RecentScores
from streamdp.training.spread import spread_of
from streamdp.training.steps import Steps
from streamdp.training.tuning import hyperparameters, is_self_tuning, uses_rounds
from streamdp.values.scalars import name_key

# After a change of concept the average is as short as that of a model this many slots old.
AGE_AFTER_CHANGE = 1000


class LearnerState(Struct, rename={"parameters": "basis"}):
    """Public and noisy values only, so it may be stored or pickled."""

    id: str
    parameters: Parameters
    discovery: Discovery
    step: int = 0
    records: int = 0
    lost: int = 0
    windows: tuple[QualityWindow, ...] = ()
    scores: RecentScores = RecentScores()
    origin: str | None = None  # the id of the model that this one was warm-started from
    periods: int = 0
    # Late in a period most people are over their caps, and the windows then show no accuracy.
    known_accuracy: Estimate | None = None
    accuracy_before_period: Estimate | None = None  # until the period's first window


class Learner:
    def __init__(self, spec: ModelSpec, state: LearnerState | None = None) -> None:
        self.spec, self._in_rounds = spec, uses_rounds(spec.settings)
        if state is None:
            discovery, parameters = Discovery.begin(
                spec, Parameters.blank(spec.declared, spec.rows)
            )
            state = LearnerState(uuid.uuid4().hex, parameters, discovery)
        self.state = state
        self._steps: Steps | None = None  # if the learner sets its own pace
        self._steps_taken = 0  # in the present segment of noise
        self._loosened_at = 0  # a step
        self._published: Array | None = None
        self._spread: Spread | None = None
        self.header: Sequence[str] | None = None  # of the present input
        self._tune()

    @property
    def encoding(self) -> Encoding:
        return self.state.parameters.encoding

    @property
    def weights(self) -> Array:
        if self._published is None:
            self._published = self.state.parameters.published()
        return self._published

    def resume(self) -> None:
        """Fits a stored state to today's settings and model format. Its scores may change."""
        state, self._steps = self.state, None
        state.parameters = state.discovery.resume(self.spec, state.parameters, state.records)
        self._tune()

    def take_new_id(self) -> None:
        self.state.id = uuid.uuid4().hex

    def adopt_header(self, header: Sequence[str] | None) -> None:
        """Takes up the names of a header, unless all features are declared."""
        if self.spec.settings.features or (header is not None and header == self.header):
            return
        if header is None:
            if self.spec.plan.pure and not self.encoding.fields:
                raise SettingsError(
                    "with delta = 0, field names must be declared or come from a CSV header"
                )
            return
        state, layout = self.state, self.spec.layout_for(self.encoding)
        roles = (layout.label, *layout.identifiers, "")
        names = [n for n in header if n not in roles and not layout.ignores(n)]
        self.header = header
        if self.encoding.fields:
            known = set(map(name_key, self.encoding.names))
            if not (names := [name for name in names if name_key(name) not in known]):
                return
        elif not 0 < len(names) <= (room := room_for_fields(self.spec, self.encoding)):
            raise SettingsError(
                f"the header has {len(names):,} fields to learn from; with "
                f"{len(self.spec.classes)} classes it must have 1 to {room:,}"
            )
        state.parameters = state.discovery.adopt(self.spec, state.parameters, names)
        state.step += 1  # the model has changed
        self._steps = None
        self._tune()

    def snapshot(self) -> Snapshot:
        state, parameters = self.state, self.state.parameters
        training = Training(
            state.discovery.stage,
            self._hyper.batch_size,
            self.spec.clip,
            parameters.iterates.current,
            parameters.preconditioner,
            self.spec.digest,
            (self._steps or self._hyper).worker_step() if self._in_rounds else None,
            state.scores.spans,
        )
        return Snapshot(state.step, parameters.encoding, self.weights, training)

    def takes(self, update: Update) -> bool:
        """A worker or a slower topic may still send sums over terms that have since changed."""
        return update.suits(self.state.discovery.stage, self.state.parameters.iterates.current)

    def apply(self, update: Update) -> None:
        state = self.state
        state.step += 1
        state.records += update.records
        state.lost += update.lost
        state.periods = max(state.periods, update.periods)
        if update.ends_period:
            state.discovery.pace.expect_usable_records()
            state.accuracy_before_period = state.known_accuracy
            self._steps, self._steps_taken = None, 0
        if update.scores:
            state.scores = state.scores.after(update.scores)
        if update.quality:
            self._note_quality(update.quality)
        if update.gradient and self.takes(update):
            # A move that was meant for the weights before their loosening would turn them around.
            part = LOOSENING if update.step < self._loosened_at else 1.0
            total = Noisy(part * update.gradient.values, part * update.gradient.std)
            midway = None if update.midway is None else part * update.midway
            self._step(replace(update, gradient=total, midway=midway), total)
        telling = update.survey or update.feedback or update.watch
        if update.stage == state.discovery.stage.number and telling:
            state.parameters = state.discovery.absorb(self.spec, state.parameters, update)
            self._steps = None
        self._tune()

    def document(self) -> Document:
        state = self.state
        self._spread = self._spread or spread_of(state.parameters)
        return Document(
            format=self.encoding.model_format,
            id=state.id,
            step=state.step,
            records=state.records,
            classes=self.spec.classes,
            terms=self.encoding.terms,
            weights=self.weights,
            encoder=self.encoding,
            privacy=guarantee_of(self.spec, state.periods),
            quality=quality.summarise(state.windows, state.scores.quality),
            lost=state.lost,
            training=self.snapshot().training,
            origin=state.origin,
            spread=self._spread,
        )

    def _note_quality(self, window: QualityWindow) -> None:
        state = self.state
        before, state.accuracy_before_period = state.accuracy_before_period, None
        fell = quality.accuracy_fell(state.windows, window) or quality.is_far_below(before, window)
        if is_self_tuning(self.spec.settings) and fell:
            state.parameters = replace(state.parameters, iterates=loosen(state.parameters.iterates))
            state.discovery.pace.forget_all_but(AGE_AFTER_CHANGE)
            self._loosened_at = state.step
        state.windows = (*state.windows, window)[-quality.RECENT_WINDOWS :]
        if state.periods:
            state.known_accuracy = quality.precise_accuracy(state.windows) or state.known_accuracy

    def _tune(self) -> None:
        state, self._published, self._spread = self.state, None, None
        if not state.discovery.stage.feedback:
            self._hyper = hyperparameters(self.spec, self.encoding, state.records)
            return
        if self._steps is None or self._steps.is_outgrown(state.parameters):
            self._steps = Steps(self.spec, state.parameters, state.discovery.pace)
        self._hyper = self._steps.hyper

    def _step(self, update: Update, total: Noisy) -> None:
        state = self.state
        if self._steps is None and self._in_rounds:
            self._follow_round(total.values, update.midway, update.records)
        elif self._steps is None:
            self._descend(total.values * self._topic_weight(update.topic))
        elif not state.discovery.pace.paused:
            weight = 1.0 if self._in_rounds else self._topic_weight(update.topic)
            self._steps_taken += 1
            state.parameters = self._steps.take(state.parameters, update, weight, self._steps_taken)

    def _topic_weight(self, topic: str | None) -> float:
        """A noisier topic's mean is weighted by the inverse of its variance; and by less again,
        since its batches are too rare for its correlated noise to cancel as the others' does."""
        usual, noisiness = self._hyper.batch_size, self.spec.noisiness(topic)
        size = self.spec.topic_batch_size(usual, topic)
        return float(min(1.0, size / usual / noisiness) ** 2 / noisiness**0.5 * usual / size)

    def _descend(self, total: Array) -> None:
        # The divisor is the full batch size, so a partial batch makes a smaller step.
        iterates = self._stepped(total / self._hyper.batch_size, self._hyper)
        self.state.parameters = replace(self.state.parameters, iterates=iterates)

    def _follow_round(self, total: Array, midway: Array | None, records: int) -> None:
        """The iterate moves to the round's end. The average takes its mean, which is less noisy."""
        hyper, scale = self._hyper.for_round(records), self._hyper.growth / self._hyper.batch_size
        iterates = self._stepped(total * scale, hyper)
        if midway is not None:
            iterates = replace(iterates, average=self._stepped(midway * scale, hyper).average)
        self.state.parameters = replace(self.state.parameters, iterates=iterates)

    def _stepped(self, gradient: Array, hyper: Hyperparameters) -> Iterates:
        parameters = self.state.parameters
        direction = plain_weights(gradient, parameters.preconditioner)
        return descend(parameters.iterates, direction, hyper, self.spec.settings.learning)
