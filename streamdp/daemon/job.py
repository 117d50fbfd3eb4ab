"""Assembles one `streamdp run` from its settings, and tells the operator how it went."""

import logging
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from streamdp.clock import SYSTEM_CLOCK, Clock
from streamdp.daemon.backfill import HistorySource
from streamdp.daemon.inputs import (
    FileInput,
    check_input,
    check_topic_input,
    input_settings,
    open_files,
)
from streamdp.daemon.loop import Daemon
from streamdp.daemon.stop import Stop
from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.http.status import DaemonStatus
from streamdp.pipeline import daemon_pipeline
from streamdp.privacy.entropy import warn_if_seeded
from streamdp.schema.encoding import Encoding
from streamdp.schema.guarantee import rounded_up
from streamdp.schema.spec import SMALLEST_BATCH, ModelSpec
from streamdp.schema.verdict import beats_base_rate, verdict
from streamdp.settings import Settings
from streamdp.sources.base import Source
from streamdp.sources.ledger import APPENDED, UNNAMED, Ledger
from streamdp.sources.parts import list_parts
from streamdp.sources.passes import PassesSource, without_pass
from streamdp.sources.rejections import RejectionLog
from streamdp.sources.repeats import EventWindow, RepeatRule
from streamdp.state.checkpoint import Checkpoint
from streamdp.state.history import History
from streamdp.state.origin import load_origin, refuse_inherited_name, refuse_resuming, with_origin
from streamdp.state.outputs import ModelFile, Output, Stdout
from streamdp.state.store import Store

if TYPE_CHECKING:
    from streamdp.kafka.source import KafkaSource

log = logging.getLogger(__name__)


@contextmanager
def open_job(settings: Settings, file: FileInput) -> Iterator["Job"]:
    check_input(settings, file)
    if settings.kafka.servers and not (settings.service.state and settings.kafka.group):
        raise SettingsError("Kafka needs --state and --group, so that no record is used twice")
    if settings.kafka.servers and not file.paths:
        check_topic_input(settings)
    file = file._replace(is_history=bool(settings.kafka.servers and file.paths))
    with ExitStack() as stack:
        yield Job(ModelSpec(input_settings(settings, file.paths)), file, stack, SYSTEM_CLOCK)


class Job:
    def __init__(self, spec: ModelSpec, file: FileInput, stack: ExitStack, clock: Clock) -> None:
        self.stop, self._clock = Stop(clock), clock
        self._spec, self._settings, self._is_backfill = spec, spec.settings, file.is_history
        self._status = DaemonStatus(spec, clock=clock)
        self._rejections = RejectionLog(clock)
        service = self._settings.service
        warn_if_seeded(self._settings.privacy.seed)

        self._source = stack.enter_context(closing(self._open_source(file)))
        folder = Path(service.state) if service.state else None
        self._store = stack.enter_context(closing(Store(folder)))
        stored = self._store.load(confirmed=False) or self._store.load(confirmed=True)
        ledger = with_origin(load_origin(spec, stored), stored.ledger if stored else Ledger())
        self._store.lasting = sys.maxsize if file.is_history else ledger.lasting
        if self._settings.kafka.servers:
            self._rejections.expected_repeats = ledger.history
        else:
            self._refuse_used_input(file, stored, ledger)
        if service.listen:
            from streamdp.http.routes import daemon_routes
            from streamdp.http.server import serve

            server = serve(service.listen, daemon_routes(self._status), service.token_file)
            log.info("serving %s", stack.enter_context(server))
        outputs = [stack.enter_context(closing(output)) for output in self._open_outputs(folder)]
        self._daemon = Daemon(self._store, self._status, outputs, self._source, self.stop, clock)
        if self._settings.kafka.servers:
            store, topics = self._store, cast("KafkaSource", self._source)
            topics.require_matching_ids(
                spec.layout_for(Encoding()), store, store.hash_key, ledger.id_styles
            )
        self._rejections.may_name = self._daemon.public_names.__contains__
        self._state = self._daemon.learner.state
        self._began = clock.monotonic(), self._state.records

    def _open_source(self, file: FileInput) -> Source:
        settings = self._settings
        if settings.kafka.servers:
            from streamdp.kafka.source import KafkaSource, UpdatesSource

            return (UpdatesSource if settings.kafka.updates_topic else KafkaSource)(settings)
        stream = UNNAMED if file.append is None else APPENDED + file.append
        if file.is_history:
            kind = partial(HistorySource, self._spec, lambda: self._store.progress)
            return open_files(settings, file.paths, stream, self._repeat_rule(), kind=kind)
        if settings.privacy.passes == 1:
            return open_files(settings, file.paths, stream, self._repeat_rule())

        parts = list_parts(file.paths)  # once, since only the first pass checks them for repeats

        def open_pass(name: str, is_first: bool) -> Source:
            rule = self._repeat_rule() if is_first else None
            return open_files(settings, file.paths, name, rule, parts)

        return PassesSource(open_pass, stream, settings.privacy.passes)

    def _repeat_rule(self) -> RepeatRule | None:
        """Return the check for repeats, or None if they are under a cap or are noisy already."""
        plan = self._spec.plan
        if self._spec.local or plan.covers_repeats:
            return None
        size = plan.event_window
        window = EventWindow(size, lambda: self._store.progress.slots) if size else None
        return RepeatRule(not self._settings.input.new_records, window)

    def _refuse_used_input(
        self, file: FileInput, stored: Checkpoint | None, ledger: Ledger
    ) -> None:
        if file.append is not None:
            refuse_inherited_name(ledger, file.append)
        elif stored and stored.learner.records and not file.is_history:
            self._refuse_unnamed_input(file, stored)
        elif file.resume:
            refuse_resuming(ledger)

    def _refuse_unnamed_input(self, file: FileInput, stored: Checkpoint) -> None:
        used = [stream for stream, offset in stored.ledger.offsets.items() if offset]
        names = [stream.removeprefix(APPENDED) for stream in used if stream.startswith(APPENDED)]
        if self._settings.privacy.passes > 1:
            names = list(dict.fromkeys(map(without_pass, names)))
        again = [f"--append {shlex.quote(name)}" for name in names[-3:]]
        resumable = any(stream.startswith(UNNAMED) for stream in used)
        if not (file.resume and resumable):
            flags = " or ".join(["--resume"] * resumable + again) or "the flags that read it"
            raise PrivacyError(
                f"the state in {self._store.folder} has used {stored.learner.records:,} records. "
                f"To go on in an input, repeat its own flag ({flags}); for a new input, pass "
                "--append with a new name"
            )
        if again:
            log.warning("--resume takes this for the first input, not for that of %s", again[-1])

    def _open_outputs(self, folder: Path | None) -> Iterator[Output]:
        if folder:
            yield ModelFile(folder)
            yield History(folder, self._clock)
        if self._settings.kafka.model_topic:
            from streamdp.kafka.topics.models import ModelTopic

            topic = ModelTopic(self._settings.kafka)
            self._status.model_topic_outage = lambda: topic.outage
            yield topic
        if self._settings.service.stdout == "all":
            yield Stdout()

    def run(self) -> None:
        daemon, store, rejections = self._daemon, self._store, self._rejections
        daemon.run(
            daemon_pipeline(daemon.learner, rejections, store, daemon.offsets, store, self._clock)
        )

    def alive_at(self) -> float:
        return self._status.alive_at

    def progress(self) -> str:
        if (publication := self._status.publication) is None:
            return "starting"
        document = publication.model
        seconds = self._clock.monotonic() - self._began[0]
        waiting = self._status.waiting()
        rate = (document.records + waiting - self._began[1]) / seconds
        text = f"{self._status.phase}: {document.records:,} records, {waiting:,} waiting"
        text += f", {rate:,.0f}/s, step {document.step:,}, ε = {document.privacy.epsilon:g}"
        if lifetime := document.privacy.lifetime_epsilon:
            text += f" a period, {rounded_up(lifetime)} so far"
        if document.quality and (auc := document.quality.auc):
            text += f", AUC {auc.value:.3f} ± {auc.std:.3f}"
        elif document.quality and (accuracy := document.quality.estimates.get("accuracy")):
            text += f", accuracy {accuracy.value:.1%} ± {accuracy.std:.1%}"
        return text

    def conclude(self) -> None:
        state, rejections = self._state, self._rejections
        rejections.summarise()
        ended = self._source.ended
        if ended and not state.records and not self._spec.local:
            raise StreamdpError("the input holds no records")
        # The model is printed whatever was rejected: only the exit status may tell.
        if self._settings.service.stdout == "last" and self._status.publication:
            Stdout().publish(self._status.publication.document)
        if ended and rejections.seen and rejections.rejected == rejections.seen:
            raise StreamdpError(f"every record was rejected: {rejections.advice()}")
        updates = f"{state.step:,} update" + "s" * (state.step != 1)
        log.info("%s records read, in %s", f"{state.records:,}", updates)
        is_short = state.records < self._spec.slots_for(SMALLEST_BATCH) and not state.origin
        if ended and state.records and not state.fit.precision:
            log.warning(
                "the input ended before anything could be learned: too few records showed their "
                "fields. Send more records, or declare the features"
            )
        elif ended and state.records and is_short:
            log.warning(
                "too few records to learn much at this epsilon: the model is mostly noise. "
                "`streamdp plan` tells how many it takes"
            )
        measured = self._settings.privacy.quality_share and not self._spec.local
        if measured and state.records and (publication := self._status.publication):
            quality = publication.model.quality
            level = logging.INFO if beats_base_rate(quality) else logging.WARNING
            log.log(level, "%s", verdict(quality))
        if self._is_backfill and ended:
            log.info("the history is read. To go on from the topic, run this again without FILE")
        elif self._is_backfill:
            log.warning("the history is not read to its end. Run this again to read the rest")
