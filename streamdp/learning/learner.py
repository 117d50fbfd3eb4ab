"""The side of the privacy line that sees only noisy updates."""

import uuid
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from streamdp.errors import SettingsError
from streamdp.learning import quality
from streamdp.learning.document import Document, make_claim
from streamdp.learning.encoder import Array, Encoding, HashedField, NumberField
from streamdp.learning.messages import Brief, QualityWindow, Stage, Training, Update
from streamdp.learning.optimiser import Iterates, descend
from streamdp.learning.recipe import BUCKETS, Recipe


class LearnerState(Struct):
    """Public and noisy values only, so it may be stored or pickled."""

    id: str
    encoding: Encoding
    stage: Stage
    iterates: Iterates
    step: int = 0
    records: int = 0
    lost: int = 0
    windows: tuple[QualityWindow, ...] = ()


class Learner:
    def __init__(self, recipe: Recipe, state: LearnerState | None = None) -> None:
        self.recipe = recipe
        if state is None:
            encoding = recipe.first_encoding()
            stage = Stage() if encoding.names else Stage(length=80, vote_shapes=True)
            state = LearnerState("", encoding, stage, Iterates.zeros(recipe.rows, encoding.size))
        self.state = state
        if not state.id:
            self.take_new_id()

    @property
    def weights(self) -> Array:
        return self.state.iterates.average

    def take_new_id(self) -> None:
        self.state.id = uuid.uuid4().hex

    def adopt_header(self, header: Sequence[str] | None) -> None:
        state = self.state
        layout = self.recipe.layout_for(state.encoding)
        if state.encoding.names:
            return
        if header is None:
            if self.recipe.plan.pure:
                raise SettingsError(
                    "with delta = 0, field names must be declared or come from a CSV header"
                )
            return
        self._add([n for n in header if n not in {layout.label, layout.person, *layout.ignored}])
        state.step += 1

    def _add(self, names: Sequence[str]) -> None:
        state = self.state
        state.encoding = replace(
            state.encoding,
            numbers=tuple(map(NumberField, names)),
            hashed=tuple(HashedField(n, True) for n in names),
            buckets=BUCKETS,
        )
        state.iterates = Iterates.zeros(self.recipe.rows, state.encoding.size)
        state.stage = Stage(state.stage.number + 1)

    def brief(self) -> Brief:
        state = self.state
        training = Training(
            state.stage,
            self.recipe.batch_size(),
            self.recipe.clip,
            state.iterates.current,
            self.recipe.digest,
        )
        return Brief(state.step, state.encoding, state.iterates.average, training)

    def apply(self, update: Update) -> None:
        state, learning = self.state, self.recipe.settings.learning
        state.step += 1
        state.records += update.records
        state.lost += update.lost
        if update.quality:
            state.windows = (*state.windows, update.quality)[-quality.RECENT_WINDOWS :]
        if update.stage != state.stage.number:
            return
        if update.gradient:
            mean = update.gradient.values / self.recipe.batch_size()
            state.iterates = descend(state.iterates, mean, learning.step_size or 2.0, learning)
        if update.survey and update.survey.names:
            self._add(update.survey.names)

    def document(self) -> Document:
        state = self.state
        return Document(
            id=state.id,
            step=state.step,
            records=state.records,
            classes=self.recipe.classes,
            terms=state.encoding.terms(),
            weights=state.iterates.average,
            encoder=state.encoding,
            privacy=make_claim(self.recipe),
            quality=quality.summarise(state.windows),
            lost=state.lost,
            training=self.brief().training,
        )
