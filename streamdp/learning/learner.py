"""The side of the privacy line that sees only noisy updates."""

import uuid
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from streamdp.errors import SettingsError
from streamdp.learning import quality
from streamdp.learning.basis import Basis
from streamdp.learning.discovery import Discovery
from streamdp.learning.document import Document, make_claim
from streamdp.learning.encoder import Array
from streamdp.learning.encoding import Encoding
from streamdp.learning.messages import Brief, QualityWindow, Training, Update
from streamdp.learning.optimiser import Iterates, Pace, descend, loosen
from streamdp.learning.recipe import Recipe
from streamdp.records.mappings import is_ignored


class LearnerState(Struct):
    """Public and noisy values only, so it may be stored or pickled."""

    id: str
    basis: Basis
    discovery: Discovery
    step: int = 0
    records: int = 0
    lost: int = 0
    windows: tuple[QualityWindow, ...] = ()


class Learner:
    def __init__(self, recipe: Recipe, state: LearnerState | None = None) -> None:
        self.recipe = recipe
        if state is None:
            basis = Basis.blank(recipe.first_encoding(), recipe.rows)
            state = LearnerState(uuid.uuid4().hex, basis, Discovery.begin(recipe, basis))
        self.state = state
        self._set_pace()

    @property
    def encoding(self) -> Encoding:
        return self.state.basis.encoding

    @property
    def weights(self) -> Array:
        return self.state.basis.iterates.average

    def take_new_id(self) -> None:
        self.state.id = uuid.uuid4().hex

    def adopt_header(self, header: Sequence[str] | None) -> None:
        """Take the field names from a header, if there is one and no names are known yet."""
        if self.encoding.numbers or self.encoding.names:
            return
        if header is None:
            if self.recipe.plan.pure:
                raise SettingsError(
                    "with delta = 0, field names must be declared or come from a CSV header"
                )
            return
        state, layout = self.state, self.recipe.layout_for(self.encoding)
        roles = (layout.label, layout.person, "")
        names = [n for n in header if n not in roles and not is_ignored(n, layout.ignored)]
        if not 0 < len(names) <= (room := self.recipe.room_for_fields(self.encoding)):
            raise SettingsError(
                f"the header has {len(names):,} fields to learn from; with "
                f"{len(self.recipe.classes)} classes it must have 1 to {room:,}"
            )
        state.basis = state.discovery.adopt(self.recipe, state.basis, names)
        state.step += 1  # the model has changed
        self._set_pace()

    def brief(self) -> Brief:
        state, basis = self.state, self.state.basis
        training = Training(
            state.discovery.stage,
            self._pace.batch_size,
            self.recipe.clip,
            basis.iterates.current,
            basis.shaping,
            self.recipe.digest,
            self._pace.stride() if self.recipe.in_rounds else None,
        )
        return Brief(state.step, basis.encoding, self.weights, training)

    def apply(self, update: Update) -> None:
        state = self.state
        state.step += 1
        state.records += update.records
        state.lost += update.lost
        if update.quality:
            self._note_quality(update.quality)
        # A worker or a slower topic may still send sums over terms that have since changed.
        if update.stage != state.discovery.stage.number:
            return
        if update.gradient and self.recipe.in_rounds:
            self._follow_round(update.gradient.values, update.midway, update.records)
        elif update.gradient:
            self._descend(update.gradient.values, update.topic)
        if update.survey:
            noisiness = self.recipe.noisiness(update.topic)
            state.basis = state.discovery.absorb(self.recipe, state.basis, update.survey, noisiness)
        self._set_pace()

    def document(self) -> Document:
        state = self.state
        return Document(
            id=state.id,
            step=state.step,
            records=state.records,
            classes=self.recipe.classes,
            terms=self.encoding.terms(),
            weights=self.weights,
            encoder=self.encoding,
            privacy=make_claim(self.recipe),
            quality=quality.summarise(state.windows),
            lost=state.lost,
            training=self.brief().training,
        )

    def _note_quality(self, window: QualityWindow) -> None:
        state = self.state
        if self.recipe.self_tuning and quality.accuracy_fell(state.windows, window):
            state.basis = replace(state.basis, iterates=loosen(state.basis.iterates))
        state.windows = (*state.windows, window)[-quality.RECENT_WINDOWS :]

    def _set_pace(self) -> None:
        self._pace = self.recipe.pace(self.encoding, self.state.records)

    def _descend(self, total: Array, topic: str | None) -> None:
        recipe, usual = self.recipe, self._pace.batch_size
        # The divisor is the full batch size, so a partial batch makes a smaller step. A noisier
        # topic's mean is weighted by the inverse of its variance; and by less again, since its
        # batches are too rare for its correlated noise to cancel as the others' does.
        size = recipe.topic_batch_size(usual, topic)
        noisiness = recipe.noisiness(topic)
        gradient = total * (min(1.0, size / usual / noisiness) ** 2 / noisiness**0.5 / size)
        self.state.basis = replace(self.state.basis, iterates=self._stepped(gradient, self._pace))

    def _follow_round(self, total: Array, midway: Array | None, records: int) -> None:
        """The iterate moves to the round's end. The average takes its mean, which is less noisy."""
        pace, scale = self._pace.for_round(records), self._pace.growth / self._pace.batch_size
        iterates = self._stepped(total * scale, pace)
        if midway is not None:
            iterates = replace(iterates, average=self._stepped(midway * scale, pace).average)
        self.state.basis = replace(self.state.basis, iterates=iterates)

    def _stepped(self, gradient: Array, pace: Pace) -> Iterates:
        basis = self.state.basis
        if basis.shaping is not None:
            gradient = basis.shaping.unshape(gradient)
        return descend(basis.iterates, gradient, pace, self.recipe.settings.learning)
