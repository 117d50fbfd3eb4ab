"""Both sides of the privacy line in memory. Only the public side survives a copy or a fork."""

import copy
import hashlib
import logging
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from streamdp import codec
from streamdp.errors import PrivacyError
from streamdp.field_log import FieldLog
from streamdp.formats.frames import frame_decoder
from streamdp.formats.weights import WeightedDecoder
from streamdp.pipeline import LIFETIME_SPENT, memory_pipeline
from streamdp.privacy.entropy import forget_on_fork
from streamdp.privacy.matrix import Array
from streamdp.river.frames import ColumnWatch, Row
from streamdp.river.pipelines import refuse_leaky_callers
from streamdp.river.repeats import FrameRepeats
from streamdp.schema.document import Document
from streamdp.schema.fixed_settings import differences
from streamdp.schema.messages import Batch
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.model import Model
from streamdp.scoring.scorer import Scorer
from streamdp.settings import Settings
from streamdp.sources.base import Chunk
from streamdp.training.learner import Learner, LearnerState
from streamdp.training.warm_start import warm_state

log = logging.getLogger(__name__)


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
        self._scorer: Scorer | None = None
        self._warned: set[str] = set()
        self.scoring: tuple[Scorer, Array] | None = None  # kept until the next step
        self._lock = threading.Lock()
        forget_on_fork(self)

    @property
    def settings(self) -> Settings:
        return self.learner.spec.settings

    @property
    def is_unused(self) -> bool:
        return self._secrets is None and not self.learner.state.records

    def learn(self, record: Any) -> None:
        with self._lock:
            secrets = self._secrets or self._begin()
            if secrets.pipeline.periods and not self._enter_period(secrets):
                return
            secrets.waiting.append(record)
            if len(secrets.waiting) >= secrets.room:
                self._hand_over(secrets)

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
            if settings.features is None and not learner.state.discovery.stage.discovering:
                keys = settings.privacy.person or "", settings.privacy.event_id or ""
                settled = [*learner.encoding.names, *settings.input.ignore, *keys]
                (self._secrets or self._begin()).columns.warn_of_unused(row, settled)

    def with_settings(self, settings: Settings) -> "Core":
        """A copy that goes on under other settings, as a restart of the daemon may."""
        if changed := differences(ModelSpec(settings).fixed, self.learner.spec.fixed):
            raise PrivacyError(
                f"this model has learned with other settings for {changed}. Clone it without its "
                "attributes, and give the clone records that this one has not seen"
            )
        return Core(settings, copy.deepcopy(self).learner.state)

    def flush(self) -> None:
        with self._lock:
            if (secrets := self._secrets) is not None:
                self._hand_over(secrets)
                final = secrets.pipeline.batcher.may_end()
                self._run(secrets, secrets.pipeline.flush(final=final))

    def prepare_scoring(self) -> tuple[Scorer, Array]:
        with self._lock:
            learner = self.learner
            if self._scorer is None or self._scorer.encoding is not learner.encoding:
                self._scorer = Scorer(learner.encoding, self.settings.input, self._warned)
            self.scoring = self._scorer, learner.weights
            return self.scoring

    def export(self) -> Model:
        with self._lock:
            document = self.learner.document()
        return Model(replace(document, id=hashlib.sha256(codec.encode(document)).hexdigest()[:32]))

    def forget(self) -> None:
        self._secrets = self._scorer = self.scoring = None
        self._lock = threading.Lock()  # its holder does not exist in a forked child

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
        self.scoring = None
        self._secrets = _Secrets(self.learner)
        return self._secrets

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

    def _hand_over(self, secrets: _Secrets) -> None:
        records, secrets.waiting = secrets.waiting, []
        refuse_leaky_callers()  # it may have been put in one since its first record
        chunk = Chunk("", records, range(secrets.offset, secrets.offset + len(records)))
        secrets.offset += len(records)
        self._run(secrets, secrets.pipeline.feed(chunk, secrets.decoder))

    def _run(self, secrets: _Secrets, batches: Iterable[Batch]) -> None:
        try:
            for _ in batches:
                self.scoring = None
            secrets.room = secrets.pipeline.batcher.room()
            self._fields.note()
        except BaseException:
            # Ctrl-C in a notebook can land between adding noise and clearing a sum.
            self._secrets = self.scoring = None
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return _restore, (codec.encode((self.settings, self.learner.state)),)


def _restore(data: bytes) -> Core:
    return Core(*codec.decode(data, tuple[Settings, LearnerState]))
