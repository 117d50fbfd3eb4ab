"""Assembles one `streamdp run` from its settings, and tells the operator how it went."""

import logging
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.intake.base import Intake
from streamdp.intake.records import PassesIntake, RecordIntake
from streamdp.intake.rejections import RejectionLog
from streamdp.intake.reports import ReportIntake
from streamdp.intake.updates import UpdateIntake
from streamdp.learning.recipe import Recipe
from streamdp.privacy.entropy import Entropy, warn_if_seeded
from streamdp.privacy.people import Cap
from streamdp.service.board import Board
from streamdp.service.daemon import Daemon, Stop
from streamdp.service.outputs import EveryModelPrinted, ModelFile, Output, print_document
from streamdp.service.passes import PassesSource
from streamdp.service.store import Store
from streamdp.settings import Settings
from streamdp.sources.base import Source
from streamdp.sources.file import FileSource

log = logging.getLogger(__name__)

# How the streams of files begin. No Kafka topic has a slash.
UNNAMED, APPENDED = "input/", "append/"


class FileInput(NamedTuple):
    path: str | None = None
    resume: bool = False
    append: str | None = None


@contextmanager
def open_job(settings: Settings, file: FileInput) -> Iterator["Job"]:
    check_input(settings, file)
    if settings.kafka.servers and not (settings.service.state and settings.kafka.group):
        raise SettingsError("Kafka needs --state and --group, so that no record is used twice")
    with ExitStack() as stack:
        yield Job(Recipe(settings), file, stack)


def check_input(settings: Settings, file: FileInput) -> None:
    kafka = settings.kafka
    if kafka.servers and kafka.updates_topic:
        from streamdp.workers.roles import check_scale_out

        check_scale_out(settings)
    if settings.input.label is None and settings.input.format != "reports":
        raise SettingsError("name the field to predict with --label, or under [input]")
    if file.resume and file.append is not None:
        raise SettingsError("use either --resume or --append, not both")
    if settings.privacy.passes > 1 and not (file.path and Path(file.path).is_file()):
        raise SettingsError("--passes needs a FILE that can be read again, not a pipe or a topic")
    if kafka.servers is None:
        if kafka.topics or kafka.model_topic or kafka.updates_topic or kafka.group:
            raise SettingsError("topics and groups need --kafka HOSTS")
    elif file.path or file.append is not None:
        raise SettingsError("read either a file or Kafka, not both")
    elif not (kafka.topics or kafka.updates_topic):
        raise SettingsError("--kafka needs --topic")


def open_file(settings: Settings, path: str | None, stream: str = "") -> Source:
    names = [settings.input.label, settings.privacy.person, *(settings.features or ())]
    expected = [name for name in names if name is not None]
    stored = settings.service.state is not None
    return FileSource(path, settings.input, stream=stream, expected=expected, stored=stored)


class Job:
    def __init__(self, recipe: Recipe, file: FileInput, stack: ExitStack) -> None:
        self.stop = Stop()
        self._recipe, self._settings = recipe, recipe.settings
        self._board = Board(recipe)
        self._rejections = RejectionLog()
        service = self._settings.service
        warn_if_seeded(self._settings.privacy.seed)

        self._source = stack.enter_context(closing(self._open_source(file)))
        folder = Path(service.state) if service.state else None
        self._store = stack.enter_context(closing(Store(folder)))
        self._refuse_unnamed_input(file)
        if service.listen:
            from streamdp.service.http import serve
            from streamdp.service.routes import daemon_routes

            url = stack.enter_context(serve(service.listen, daemon_routes(self._board)))
            log.info("serving %s", url)
        outputs = [stack.enter_context(closing(output)) for output in self._open_outputs(folder)]
        self._daemon = Daemon(self._store, self._board, outputs, self._source, self.stop)
        self._state = self._daemon.learner.state
        self._began = time.monotonic(), self._state.records

    def _open_source(self, file: FileInput) -> Source:
        settings = self._settings
        if settings.kafka.servers:
            from streamdp.kafka.source import KafkaSource
            from streamdp.workers.sources import UpdatesSource

            return (UpdatesSource if settings.kafka.updates_topic else KafkaSource)(settings)
        stream = UNNAMED if file.append is None else APPENDED + file.append
        if settings.privacy.passes == 1:
            return open_file(settings, file.path, stream)
        return PassesSource(
            lambda name: open_file(settings, file.path, name), stream, settings.privacy.passes
        )

    def _refuse_unnamed_input(self, file: FileInput) -> None:
        if self._settings.kafka.servers or file.append is not None:
            return
        stored = self._store.load(confirmed=False) or self._store.load(confirmed=True)
        if not (stored and stored.learner.records):
            return
        used = [stream for stream, offset in stored.ledger.offsets.items() if offset]
        names = [stream.removeprefix(APPENDED) for stream in used if stream.startswith(APPENDED)]
        if self._settings.privacy.passes > 1:
            names = list(dict.fromkeys(name.rpartition("#")[0] for name in names))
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
        if self._settings.kafka.model_topic:
            from streamdp.kafka.models import ModelTopic

            topic = ModelTopic(self._settings.kafka)
            self._board.model_topic_outage = lambda: topic.outage
            yield topic
        if self._settings.service.stdout == "all":
            yield EveryModelPrinted()

    def _open_intake(self) -> Intake:
        recipe, brief = self._recipe, self._daemon.learner.brief
        if self._settings.kafka.updates_topic:
            return UpdateIntake(self._daemon.learner, self._daemon.offsets, self._rejections)
        if recipe.local:
            return ReportIntake(recipe, brief, self._rejections)
        entropy = Entropy(self._settings.privacy.seed, self._state.step)
        limit = recipe.plan.max_per_person
        cap = None if limit is None else Cap(limit, self._store)

        def new_intake() -> Intake:
            return RecordIntake(recipe, brief, entropy, self._rejections, cap)

        return PassesIntake(new_intake) if recipe.plan.passes > 1 else new_intake()

    def run(self) -> None:
        self._daemon.run(self._open_intake())

    def progress(self) -> str:
        if (publication := self._board.publication) is None:
            return "starting"
        document = publication.model._document
        rate = (document.records - self._began[1]) / (time.monotonic() - self._began[0])
        text = f"{self._board.phase}: {document.records:,} records, {rate:,.0f}/s"
        text += f", step {document.step:,}, ε = {document.privacy.epsilon:g}"
        if document.quality and (accuracy := document.quality.estimates.get("accuracy")):
            text += f", accuracy {accuracy.value:.1%} ± {accuracy.std:.1%}"
        return text

    def conclude(self) -> None:
        state, rejections = self._state, self._rejections
        rejections.summarise()
        ended = self._source.ended
        if ended and not state.records and not self._recipe.local:
            raise StreamdpError("the input holds no records")
        # The model is printed whatever was rejected: only the exit status may tell.
        if self._settings.service.stdout == "last" and self._board.publication:
            print_document(self._board.publication.document)
        if ended and rejections.seen and rejections.rejected == rejections.seen:
            raise StreamdpError(f"every record was rejected: {rejections.advice()}")
        log.info("%s records used, in %s steps", f"{state.records:,}", f"{state.step:,}")
        usual_batch = self._recipe.default_batch_size(state.basis.encoding)
        if ended and state.records and not state.basis.iterates.steps:
            log.warning(
                "the input ended before anything could be learned: field names were still being "
                "discovered. Send more records, or declare the features"
            )
        elif ended and 0 < state.records < 3 * usual_batch:
            log.warning(
                "too few records to learn much at this epsilon: the model is mostly noise. "
                "`streamdp plan` tells how many it takes"
            )
