"""Refuses settings for `serve` that do not fit together, before anything is opened."""

from typing import Any

from streamdp.config import Tables, make_scoring_settings, refuse_idle_properties
from streamdp.errors import PrivacyError, SettingsError
from streamdp.settings import ScoringSettings, Settings


def scorer_settings(tables: Tables, **flags: Any) -> tuple[Settings, ScoringSettings]:
    """Merges a TOML file's tables with the flags. That file may be the learner's own."""
    settings, scoring = make_scoring_settings(tables, reads_files=False, **flags)
    _check_source(settings, scoring, both_flags=bool(flags["model"] and flags["model_topic"]))
    if scoring.output_topic:
        _check_topics(settings, scoring)
        learner, _ = make_scoring_settings(tables)
        if learner.privacy.epsilon is not None:
            _check_against_learner(learner, settings, scoring)
    elif flags["topics"] or flags["group"]:
        raise SettingsError(
            "--topic and --group are for scoring a topic: add --output-topic. To choose among "
            "the learners of a model topic, use --model-group"
        )
    elif not settings.service.listen:
        raise SettingsError("serve needs --listen, or --topic, --output-topic and --group")
    return settings, scoring


def _check_source(settings: Settings, scoring: ScoringSettings, both_flags: bool) -> None:
    kafka = settings.kafka
    if both_flags:
        raise SettingsError("follow either --model or --model-topic, not both")
    if not (scoring.model or kafka.model_topic):
        raise SettingsError("name the model with --model, or with --kafka and --model-topic")
    if not kafka.servers and (scoring.output_topic or not scoring.model):
        raise SettingsError("topics and groups need --kafka HOSTS")
    refuse_idle_properties(kafka)
    if scoring.model_group and not kafka.model_topic:
        raise SettingsError("--model-group needs --model-topic")


def _check_topics(settings: Settings, scoring: ScoringSettings) -> None:
    kafka, reading = settings.kafka, settings.input
    if not (kafka.topics and kafka.group):
        raise SettingsError("--output-topic needs --topic, and a --group that no learner uses")
    if scoring.output_topic in kafka.topics:
        raise SettingsError(
            "--output-topic must differ from --topic, or each score would be scored again, forever"
        )
    if scoring.output_topic in (kafka.model_topic, kafka.updates_topic):
        raise SettingsError("--output-topic needs a topic of its own: scores are not published")
    if kafka.model_topic in kafka.topics:
        raise SettingsError("--model-topic must name a topic that holds no records")
    if kafka.group == scoring.model_group:
        raise _shared_group_error()
    if reading.format == "reports":
        raise SettingsError("reports are noisy gradients, and cannot be scored")
    if reading.encoding and reading.columns and reading.format not in ("jsonl", "avro"):
        raise SettingsError("--encoding is for files: text in Kafka is UTF-8")


def _check_against_learner(learner: Settings, settings: Settings, scoring: ScoringSettings) -> None:
    if settings.kafka.group == learner.kafka.group:
        raise _shared_group_error()
    if scoring.output_topic in learner.kafka.topics:
        raise SettingsError("--output-topic names a topic that the learner reads")


def _shared_group_error() -> PrivacyError:
    return PrivacyError(
        "these settings give the scorer the learner's group, whose offsets it would move. "
        "Give it a --group of its own"
    )
