"""Both sides of the privacy line in memory. Only the public side survives a copy or a fork."""

import copy
import hashlib
import logging
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from streamdp import codec
from streamdp.errors import PrivacyError
from streamdp.field_log import FieldLog
from streamdp.formats.frames import frame_decoder
from streamdp.formats.weights import WeightedDecoder
from streamdp.lineage.release_1 import from_release_1
from streamdp.lineage.warm_start import warm_state
from streamdp.pipeline import LIFETIME_SPENT, memory_pipeline
from streamdp.privacy.entropy import forget_on_fork
from streamdp.river.frames import ColumnWatch, Row
from streamdp.river.pipelines import refuse_leaky_callers
from streamdp.river.repeats import FrameRepeats
from streamdp.schema.document import Document
from streamdp.schema.fit import Fit
from streamdp.schema.fixed_settings import differences
from streamdp.schema.messages import Batch
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.answers import Answerer
from streamdp.scoring.model import Model
from streamdp.scoring.scorer import Scorer
from streamdp.settings import ScoringSettings, Settings
from streamdp.sources.base import Chunk
from streamdp.sources.flow import Flow
from streamdp.training.learner import Learner
from streamdp.training.state import LearnerState

log = logging.getLogger(__name__)

LOOK_SECONDS = 60  # between two looks at whether a slow stream's batch has waited too long
_FLUSH = "still wait in a batch, which no export, pickle or copy holds. Call flush() first"
ALL_WAIT = f"the model has learned nothing yet: its records {_FLUSH}"
MOST_WAIT = f"half or more of the model's records {_FLUSH}"
NOTHING_LEARNED = (
    "the model has learned nothing: too few records in a batch showed their fields. Give it more "
    "before each flush(), or declare the features"
)


class _Secrets:
    def __init__(self, learner: Learner) -> None:
        self.pipeline = memory_pipeline(learner)
        self.decoder = WeightedDecoder(frame_decoder())
        self.columns = ColumnWatch()
        plan, told = learner.spec.plan, learner.spec.settings.input.new_records
        self.repeats = None if told or plan.covers_repeats else FrameRepeats(plan.event_window)
        self.waiting: list[Any] = []
        self.offset = learner.state.records
        self.room = self.pipeline.batcher.room()
        self.looked_at = time.monotonic()
        self.spent = False


class Core:
    def __init__(self, settings: Settings, start: LearnerState | Document | None = None) -> None:
        spec = ModelSpec(settings)
        state = warm_state(spec, start) if isinstance(start, Document) else start
        self.learner = Learner(spec, state)
        self.learner.adopt_header(None)
        # Copies go their own ways, so a model is named by its content when it is exported.
        self.learner.state.id = "unnamed"
        self._secrets: _Secrets | None = None
        self._fields = FieldLog(self.learner)
        self._built: tuple[Fit, Scorer] | None = None
        self._answerer: Answerer | None = None
        self._warned: set[str] = set()
        self.scorer: Scorer | None = None  # kept until the next step
        self._lock = threading.Lock()
        forget_on_fork(self)

    @property
    def settings(self) -> Settings:
        return self.learner.spec.settings

    @property
    def is_unused(self) -> bool:
        return self._secrets is None and not self.learner.state.records

    @property
    def has_begun(self) -> bool:
        """Whether this very copy has been given a record."""
        return self._secrets is not None

    def learn(self, record: Any, flow: Flow = Flow.LIVE) -> None:
        with self._lock:
            secrets = self._secrets or self._begin()
            if secrets.pipeline.periods and not self._enter_period(secrets):
                return
            secrets.waiting.append(record)
            if len(secrets.waiting) >= secrets.room:
                self._hand_over(secrets, flow)
            elif flow is Flow.LIVE and time.monotonic() > secrets.looked_at + LOOK_SECONDS:
                self._pause(secrets)

    def end_frame(self) -> None:
        """A frame is a backlog, so its batch is due only at its end."""
        with self._lock:
            if self._secrets is not None:
                self._pause(self._secrets)

    def admit_frame(self, rows: Sequence[Row], labels: Sequence[Any]) -> None:
        """Raises PrivacyError before any of its rows is learned from."""
        with self._lock:
            secrets = self._secrets or self._begin()
            secrets.columns.refuse_changed_zeros(
                rows, self.learner.spec.layout_for(self.learner.encoding)
            )
            if secrets.repeats:
                secrets.repeats.admit(rows, labels, secrets.offset + len(secrets.waiting))

    def warn_of_unused(self, row: Row) -> None:
        settings, learner = self.settings, self.learner
        with self._lock:
            if settings.features is None and not learner.is_discovering:
                keys = settings.privacy.person or "", settings.privacy.event_id or ""
                settled = [*learner.encoding.names, *settings.input.ignore, *keys]
                (self._secrets or self._begin()).columns.warn_of_unused(row, settled)

    def with_settings(self, settings: Settings) -> "Core":
        """A copy that goes on under other settings, as a restart of the daemon may."""
        if changed := ", ".join(differences(ModelSpec(settings).fixed, self.learner.spec.fixed)):
            raise PrivacyError(
                f"this model has learned with other settings for {changed}. Clone it without its "
                "attributes, and give the clone records that this one has not seen"
            )
        return Core(settings, copy.deepcopy(self).learner.state)

    def flush(self) -> None:
        with self._lock:
            if (secrets := self._secrets) is not None:
                self._hand_over(secrets)
                self._run(secrets, secrets.pipeline.flush(final=True))
                self._fields.note(final=True)

    def prepare_scoring(self) -> Scorer:
        with self._lock:
            return self.scorer or self._new_scorer()

    def answerer(self) -> Answerer:
        with self._lock:
            scorer = self.scorer or self._new_scorer()
            if self._answerer is None or self._answerer.scorer is not scorer:
                self._answerer = Answerer(self.learner.document(), ScoringSettings(), scorer)
            return self._answerer

    def export(self) -> Model:
        with self._lock:
            self.warn_if_unlearned()
            document = self.learner.document()
        return Model(replace(document, id=hashlib.sha256(codec.encode(document)).hexdigest()[:32]))

    def forget(self) -> None:
        self._secrets = self._built = self._answerer = self.scorer = None
        self._lock = threading.Lock()  # its holder does not exist in a forked child

    def _new_scorer(self) -> Scorer:
        """Plain steps change the weights often, and the rest only with a survey."""
        fit, (old, scorer) = self.learner.state.fit, self._built or (None, None)
        if scorer and old and old.encoding is fit.encoding and old.means is fit.means:
            self.scorer = scorer.with_weights(fit.weights)
        else:
            document = self.learner.document()
            self.scorer = Scorer(document, self.settings.input, self._warned, forgiving=True)
            self._built = fit, self.scorer
        return self.scorer

    def _begin(self) -> _Secrets:
        plan = self.learner.spec.plan
        if plan.counts_keys and self.learner.state.records:
            lost = "how many of each person's records" if plan.max_per_person else "which events"
            raise PrivacyError(
                "this model was copied, unpickled, forked or interrupted in a step, so it no "
                f"longer knows {lost} it has used. It can predict, but not learn"
            )
        refuse_leaky_callers()
        self.learner.resume()  # only now, so that a pickle which only predicts keeps its scores
        self.scorer = None
        self._secrets = _Secrets(self.learner)
        return self._secrets

    def warn_if_unlearned(self) -> None:
        if (secrets := self._secrets) is None:
            return
        state = self.learner.state
        waiting = len(secrets.waiting) + secrets.pipeline.batcher.unused
        if waiting >= max(1, state.records):
            warning = MOST_WAIT if state.fit.precision else ALL_WAIT
        elif state.records and not state.fit.precision:
            warning = NOTHING_LEARNED
        else:
            return
        if warning not in self._warned:
            self._warned.add(warning)
            log.warning(warning)

    def _enter_period(self, secrets: _Secrets) -> bool:
        """A record belongs to the period in which it was given, however long it then waits."""
        pipeline = secrets.pipeline
        assert pipeline.periods
        if pipeline.period_is_over:
            self._hand_over(secrets)
            self._run(secrets, pipeline.flush(final=True))
        if not (secrets.spent or pipeline.periods.enter()):
            secrets.spent = True
            log.warning(LIFETIME_SPENT)
        return not secrets.spent

    def _pause(self, secrets: _Secrets) -> None:
        secrets.looked_at = time.monotonic()
        self._hand_over(secrets)
        self._run(secrets, secrets.pipeline.pause(Flow.LIVE))

    def _hand_over(self, secrets: _Secrets, flow: Flow = Flow.BACKLOG) -> None:
        records, secrets.waiting = secrets.waiting, []
        refuse_leaky_callers()  # it may have been put in one since its first record
        chunk = Chunk("", records, range(secrets.offset, secrets.offset + len(records)))
        secrets.offset += len(records)
        self._run(secrets, secrets.pipeline.feed(chunk, secrets.decoder, flow))

    def _run(self, secrets: _Secrets, batches: Iterable[Batch]) -> None:
        try:
            for _ in batches:
                self.scorer = None
            secrets.room = secrets.pipeline.batcher.room()
            self._fields.note()
        except BaseException:
            # Ctrl-C in a notebook can land between adding noise and clearing a sum.
            self._secrets = self.scorer = None
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            self.warn_if_unlearned()
            return _unpickle, (codec.encode((self.settings, self.learner.state)),)


def _unpickle(data: bytes) -> Core:
    return Core(*codec.decode(data, tuple[Settings, LearnerState]))


def _restore(data: bytes) -> Core:
    """Pickles of releases 1.0 and 1.1 name this. They spell out two settings that were not set."""
    settings, state = codec.decode(data, tuple[Settings, Raw])
    learning = settings.learning
    schedule = None if learning.schedule == "constant" else learning.schedule
    averaging = None if learning.averaging == "recent" else learning.averaging
    settings = replace(settings, learning=replace(learning, schedule=schedule, averaging=averaging))
    return Core(settings, from_release_1(bytes(state)))
