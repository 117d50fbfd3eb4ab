"""Checks that the settings name exactly one input, and opens it if it is files or a pipe."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamdp.errors import SettingsError
from streamdp.settings import Settings
from streamdp.sources.columns import Wanted
from streamdp.sources.file import FileSource
from streamdp.sources.parts import Part
from streamdp.sources.repeats import RepeatRule


class FileInput(NamedTuple):
    paths: Sequence[str] = ()
    resume: bool = False
    append: str | None = None


def check_input(settings: Settings, file: FileInput) -> None:
    kafka = settings.kafka
    if kafka.servers and kafka.updates_topic:
        check_scale_out(settings)
    if settings.input.label is None and settings.input.format != "reports":
        raise SettingsError("name the field to predict with --label, or under [input]")
    if file.resume and file.append is not None:
        raise SettingsError("use either --resume or --append, not both")
    is_on_disk = any(Path(path).is_file() or Path(path).is_dir() for path in file.paths)
    if settings.privacy.passes > 1 and not is_on_disk:
        raise SettingsError("--passes needs a FILE that can be read again, not a pipe or a topic")
    if kafka.servers is None:
        if kafka.topics or kafka.model_topic or kafka.updates_topic or kafka.group:
            raise SettingsError("topics and groups need --kafka HOSTS")
    elif file.paths or file.append is not None:
        raise SettingsError("read either a file or Kafka, not both")
    elif settings.input.encoding:
        raise SettingsError("--encoding is for files: JSON and Avro in Kafka are UTF-8")
    elif not (kafka.topics or kafka.updates_topic):
        raise SettingsError("--kafka needs --topic")


def open_files(
    settings: Settings,
    paths: Sequence[str],
    stream: str = "",
    repeats: RepeatRule | None = None,
    parts: Sequence[Part] | None = None,
) -> FileSource:
    """Open labelled records."""
    roles = settings.input.label, settings.privacy.person, settings.privacy.event_id
    keys = tuple(name for name in roles if name is not None)
    wanted = Wanted((*keys, *(settings.features or settings.fields or ())), keys)
    stored = settings.service.state is not None
    return FileSource(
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
