"""Checks the settings of an input, and opens it if it is files or a pipe."""

import fcntl
import logging
import sys
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from streamdp.config import for_files, refuse_idle_properties
from streamdp.errors import SettingsError
from streamdp.settings import Settings
from streamdp.sources.columns import Wanted
from streamdp.sources.file import FileSource
from streamdp.sources.parts import Part
from streamdp.sources.repeats import RepeatRule, takes_repeats
from streamdp.state.database import DATABASE

log = logging.getLogger(__name__)


class FileInput(NamedTuple):
    paths: Sequence[str] = ()
    resume: bool = False
    append: str | None = None
    is_history: bool = False  # of the topic that the settings named


def check_input(settings: Settings, file: FileInput) -> None:
    kafka = settings.kafka
    if kafka.servers and kafka.updates_topic:
        check_scale_out(settings)
    if settings.input.label is None and settings.input.format != "reports":
        raise SettingsError("name the field to predict with --label, or under [input]")
    if file.resume and file.append is not None:
        raise SettingsError("use either --resume or --append, not both")
    is_on_disk = any(Path(path).is_file() or Path(path).is_dir() for path in file.paths)
    if settings.privacy.passes > 1 and (kafka.servers or not is_on_disk):
        raise SettingsError("--passes needs a FILE that can be read again, not a pipe or a topic")
    refuse_idle_properties(kafka)
    if kafka.servers is None:
        if kafka.topics or kafka.model_topic or kafka.updates_topic or kafka.group:
            raise SettingsError("topics and groups need --kafka HOSTS")
    elif file.append is not None and not file.paths:
        raise SettingsError("--append is for files: name them, or - for standard input")
    elif not (kafka.topics or kafka.updates_topic):
        raise SettingsError("--kafka needs --topic")


def check_topic_input(settings: Settings) -> None:
    """Catch what was meant for a history. No record of the topic may decide whether it runs."""
    written = settings.input.format
    has_begun = Path(settings.service.state or "", DATABASE).exists()
    if written in ("csv", "tsv") and not (has_begun or settings.learning.warm_start):
        raise SettingsError(
            f"a Kafka topic must hold JSON or Avro, not {written}. If that is the format of its "
            "history, read those files first, or pass --format auto"
        )
    with suppress(OSError, ValueError, AttributeError):  # it may be closed
        if not sys.stdin.isatty() and any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4))):
            log.warning("standard input is not read. If it is the topic's history, pass - as FILE")


def input_settings(settings: Settings, paths: Sequence[str]) -> Settings:
    """Of settings that describe both a topic and its history, those for the one that is read."""
    if not settings.kafka.servers:
        return settings
    if not paths:
        is_of_files = settings.input.format in ("csv", "tsv")
        for_topic = replace(settings.input, format="auto") if is_of_files else settings.input
        return replace(settings, input=for_topic)
    log.info("the files are taken for the history of the topic, and Kafka is not used")
    if not (settings.privacy.event_id or takes_repeats(settings)):
        if settings.kafka.connect_json and not settings.kafka.debezium:
            raise SettingsError(
                "a file has no message keys, so a row of the history would count again when "
                "Connect sends it again. Name the column of its key with --event-id, or pass "
                "--new-records if no row ever comes twice"
            )
        log.warning(
            "without event_id, an event cannot be recognised when it comes again in the topic. "
            "If your records have an id, name it before the state is made"
        )
    return for_files(settings)


def open_files(
    settings: Settings,
    paths: Sequence[str],
    stream: str = "",
    repeats: RepeatRule | None = None,
    parts: Sequence[Part] | None = None,
    kind: Callable[..., FileSource] = FileSource,
) -> FileSource:
    """Open labelled records."""
    roles = settings.input.label, settings.privacy.person, settings.privacy.event_id
    keys = tuple(name for name in roles if name is not None)
    wanted = Wanted((*keys, *(settings.features or settings.fields or ())), keys)
    stored = settings.service.state is not None
    return kind(
        paths, settings.input, wanted, stream=stream, stored=stored, repeats=repeats, parts=parts
    )


def check_scale_out(settings: Settings) -> None:
    from streamdp.kafka.topics.claims import claims_topic  # Kafka's client is slow to import

    kafka = settings.kafka
    if settings.privacy.person is not None:
        raise SettingsError(
            "--person cannot be combined with workers: each would count a person's records "
            "apart, and the cap would not hold. Use one `streamdp run` without --updates-topic"
        )
    if settings.privacy.event_id is not None:
        raise SettingsError(
            "--event-id cannot be combined with workers: two copies of an event could reach two "
            "of them, and both would count. Use one `streamdp run` without --updates-topic"
        )
    if settings.privacy.keys_are_ids:
        raise SettingsError(
            "workers cannot tell that a change stream sends a row again, since they remember no "
            "keys. Use one `streamdp run` without --updates-topic or, if every message is a new "
            "event, pass --new-records"
        )
    if settings.privacy.passes > 1:
        raise SettingsError("--passes cannot be combined with workers, which read a record once")
    if settings.input.format == "reports":
        raise SettingsError("reports are noisy already: read them without workers")
    if not (kafka.servers and kafka.group and kafka.model_topic and kafka.updates_topic):
        raise SettingsError(
            "workers and their learner need --kafka, --group, --model-topic and --updates-topic"
        )
    own = {kafka.model_topic, kafka.updates_topic, claims_topic(kafka.group)}
    if len(own - set(kafka.topics)) < 3:
        raise SettingsError(
            f"the records, the models, the updates and the claims ({claims_topic(kafka.group)}) "
            "each need a topic of their own"
        )
