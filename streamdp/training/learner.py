"""Keeps the model: it applies updates, opens each batch's lesson, and gives the document."""

import uuid
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from streamdp.errors import SettingsError
from streamdp.privacy.matrix import Array
from streamdp.privacy.plan import Plan
from streamdp.quality import summary
from streamdp.schema.changes import plan_after
from streamdp.schema.document import Document, Spread, guarantee_of
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fit import Doubt, Fit
from streamdp.schema.messages import Preconditioner, Stage, Training, Update
from streamdp.schema.public_settings import public_settings
from streamdp.schema.queries import Held, Lesson
from streamdp.schema.spec import ModelSpec
from streamdp.training import plain, sizes
from streamdp.training.carry import blended, parts_of, within
from streamdp.training.discovery.names import room_for_fields, with_names
from streamdp.training.lesson import BatchLesson
from streamdp.training.state import LearnerState
from streamdp.values.names import loose_key
from streamdp.values.scalars import name_key


def new_lesson(
    spec: ModelSpec,
    state: Callable[[], LearnerState],
    held: Held,
    topic: str | None,
    *,
    votes: bool,
    workers: float = 1,
) -> Lesson:
    """`votes` tells that no header gives the names. So many `workers` learn side by side."""
    votes &= spec.plan.finds_names
    if spec.plain:
        return plain.PlainLesson(spec, state, held, topic, votes=votes)
    return BatchLesson(spec, state(), held, topic, votes=votes, workers=workers)


class Learner:
    def __init__(self, spec: ModelSpec, state: LearnerState | None = None) -> None:
        if state is None:
            fields = spec.with_own_buckets(spec.declared.fields, Encoding())
            encoding = Encoding(fields, spec.declared.intercept, reading=_reading(spec))
            state = LearnerState(uuid.uuid4().hex, Fit.blank(encoding, spec.rows))
        self.spec, self.state = spec, state
        self.header: Sequence[str] | None = None  # of the present input
        self._by: tuple[Array | None, Preconditioner | None] = None, None

    @property
    def plan(self) -> Plan:
        return plan_after(self.state.changes, self.spec.plan)

    @property
    def encoding(self) -> Encoding:
        return self.state.fit.encoding

    @property
    def weights(self) -> Array:
        return self.state.fit.weights

    @property
    def is_discovering(self) -> bool:
        """No batch has yet shown enough of the fields to learn from them."""
        return self.spec.discovers and not self.state.fit.precision

    def lesson(self, held: Held, topic: str | None) -> Lesson:
        return new_lesson(self.spec, lambda: self.state, held, topic, votes=self.header is None)

    def resume(self) -> None:
        """Upgrades a model of format 1, whose categories may be dates or text."""
        fit, old, spec = self.state.fit, self.encoding, self.spec
        if old.reading < _reading(spec):
            declared = {*spec.declared.names, *spec.overrides.names}
            names = (field.name for field in old.of(HashedField) if field.name not in declared)
            doubts: dict[str, Doubt] = dict.fromkeys(names, "kind")
            encoding = Encoding(old.fields, old.intercept, old.pairs, _reading(spec))
            self._use(replace(fit, encoding=encoding, notes=replace(fit.notes, doubts=doubts)))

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
            absent = set(map(loose_key, set(self.encoding.names).difference(header)))
            names = [n for n in names if name_key(n) not in known and loose_key(n) not in absent]
            if not names:
                return
        elif not 0 < len(names) <= (room := room_for_fields(self.spec, self.encoding)):
            raise SettingsError(
                f"the header has {len(names):,} fields to learn from; with "
                f"{len(self.spec.classes)} classes it must have 1 to {room:,}"
            )
        fit = with_names(self.spec, state.fit, names, voted=False)
        if state.iterate:
            fit, state.iterate = plain.adopted(state, fit)
        self._use(fit)
        state.step += 1  # the model has changed

    def apply(self, update: Update) -> None:
        state = self.state
        state.step += 1
        state.records += update.records
        state.lost += update.lost
        state.periods = max(state.periods, update.periods)
        newest = self._step(update) if self.spec.plain else self._blend(update)
        state.windows = (*state.windows, *update.quality)[-summary.RECENT_WINDOWS :]
        if update.scores:
            state.scores = summary.pooled(state.scores, update.scores, newest)

    def _blend(self, update: Update) -> float:
        """Returns the part that the update has in the new model."""
        state, older = self.state, 1.0
        is_stale = update.stage != state.stage
        for result in update.results:
            memory = result.memory
            if is_stale and {*result.fit.encoding.names} <= {*self.encoding.names}:
                # It asks to forget the model that it began from, and not what others taught since.
                memory = max(memory, sizes.longest_memory(self.spec, state.fit))
            if result.fit.precision:
                parts = parts_of(result.fit.precision, state.fit, memory, result.fit.encoding)
                older *= 1 - parts[-1]
            fit = blended(state.fit, result.fit, memory, is_stale=is_stale)
            self._use(replace(fit, weights=within(self.spec.settings.learning.radius, fit.weights)))
            state.iterate = None
        if update.batch_size:
            state.batch_size, state.drift = update.batch_size, update.drift
        return 1 - older if state.fit.precision else 1.0

    def _step(self, update: Update) -> float | None:
        """A worker or a slower topic may still send sums over terms that have since changed."""
        state = self.state
        if update.stage != state.stage:
            return None
        for result in update.results:
            fit, state.iterate = plain.taken_up(state, result)
            self._use(fit)
        if update.gradient:
            iterate, by = plain.iterate_of(state), self._preconditioner()
            state.fit, state.iterate = plain.stepped(
                self.spec, state.fit, iterate, by, update.gradient.values, update.topic
            )
        return None

    def _use(self, fit: Fit) -> None:
        old = self.encoding
        self.state.stage += (fit.encoding.fields, fit.encoding.pairs) != (old.fields, old.pairs)
        self.state.fit = fit

    def _preconditioner(self) -> Preconditioner | None:
        if self._by[0] is not (fit := self.state.fit).means:
            self._by = fit.means, plain.preconditioner_of(self.spec, fit)
        return self._by[1]

    def training(self) -> Training:
        spec, state, fit = self.spec, self.state, self.state.fit
        stage = Stage(
            state.stage, self.is_discovering, state.drift, fit.precision, fit.notes, fit.seniority
        )
        learning = spec.settings.learning
        shared = replace(learning, warm_start=None) if spec.settings.kafka.updates_topic else None
        if spec.plain:
            size, iterate = plain.batch_size(spec, fit), plain.iterate_of(state).weights
            by = self._preconditioner()
            return Training(stage, size, spec.clip, iterate, by, spec.digest, shared)
        size = learning.batch_size or min(
            state.batch_size or sizes.first_batch(spec, fit.encoding),
            sizes.largest_batch(spec, fit.encoding),
        )
        return Training(stage, size, spec.clip, np.empty(0), None, spec.digest, shared)

    def document(self) -> Document:
        state = self.state
        return Document(
            format=self.encoding.model_format,
            id=state.id,
            step=state.step,
            records=state.records,
            classes=self.spec.classes,
            terms=self.encoding.terms,
            weights=self.weights,
            encoder=self.encoding,
            privacy=guarantee_of(self.spec, state.periods, state.changes),
            quality=summary.summarise(state.windows, state.scores),
            lost=state.lost,
            training=self.training(),
            origin=state.origin,
            spread=_spread_of(state.fit, knows_noise=not self.spec.plain),
            settings=public_settings(self.spec),
        )


def _reading(spec: ModelSpec) -> int:
    """Raw features alone are the 2013 method, and take numbers only as they are."""
    only_raw = spec.declared.fields and spec.declared.is_raw
    return 1 if only_raw else 2


def _spread_of(fit: Fit, *, knows_noise: bool) -> Spread:
    is_bucket = fit.encoding.is_bucket
    noise = _rounded(fit.noise, 2) if knows_noise and fit.noise.any() else None
    means = _rounded(fit.means, 4)
    response = None if noise is None else fit.responses.round(2)
    dense_means = np.where(is_bucket, 0.0, means)
    return Spread(fit.percentiles, noise, means * is_bucket, dense_means, response, fit.gaps)


def _rounded(values: Array, digits: int) -> Array:
    """More digits would mean nothing, and would swell the document."""
    unit = 10 ** (digits - 1 - np.floor(np.log10(np.maximum(np.abs(values), 1e-9))))
    rounded: Array = np.round(values * unit) / unit
    return rounded
