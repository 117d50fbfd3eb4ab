"""Frozen settings, one class for each table of the TOML file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamdp.limits import (
    MAX_BANDS,
    MAX_BATCH_SIZE,
    MAX_EVENT_WINDOW,
    MAX_FIELDS,
    MAX_PER_PERSON,
    MAX_STEPS,
)

Positive = Annotated[float, Meta(gt=0, le=1e15)]
NonNegative = Annotated[float, Meta(ge=0, le=1e15)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Name = Annotated[str, Meta(min_length=1)]
DateOrder = Literal["dmy", "mdy"]

USUAL_EVENT_WINDOW = 1_000_000


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Bounds(Table, frozen=True):
    min: float
    max: float


# How a field is declared: by the word for its kind, by its bounds, or by its categories.
Feature = str | Bounds | tuple[str, ...]


class PrivacySettings(Table, frozen=True):
    epsilon: Positive | None = None
    delta: Fraction = 1e-8
    clip: Positive | None = None
    quality_share: Fraction = 0.04
    person: Name | None = None
    max_per_person: Annotated[int, Meta(ge=1, le=MAX_PER_PERSON)] | None = None
    passes: Annotated[int, Meta(ge=1, le=1000)] = 1
    topic_epsilon: dict[str, Positive] = {}
    seed: Annotated[int, Meta(ge=0)] | None = None
    per: Annotated[float, Meta(ge=0.001, le=1e15)] | None = None  # in seconds
    lifetime_epsilon: Positive | None = None
    event_id: Name | None = None
    event_window: Annotated[int, Meta(ge=1, le=MAX_EVENT_WINDOW)] | None = None

    @property
    def remembered_slots(self) -> int | None:
        return self.event_window or (USUAL_EVENT_WINDOW if self.event_id else None)

    @property
    def keys_are_ids(self) -> bool:
        """A change stream has a window without an `event_id`: its messages' keys are the ids."""
        return self.event_id is None and self.event_window is not None


class InputSettings(Table, frozen=True):
    label: Name | None = None
    classes: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    format: Literal["auto", "jsonl", "csv", "tsv", "avro", "reports"] = "auto"
    columns: tuple[str, ...] | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    multiline: bool = True
    date_order: DateOrder | None = None
    encoding: Name | None = None
    escape: Literal["backslash"] | None = None
    new_records: bool | None = None


class LearningSettings(Table, frozen=True, forbid_unknown_fields=False):
    """States and pickles of release 1.1.0 hold a `model_format` here, which is passed over."""

    batch_size: Annotated[int, Meta(ge=1, le=MAX_BATCH_SIZE)] | None = None
    max_batch_size: Annotated[int, Meta(ge=1, le=MAX_BATCH_SIZE)] | None = None
    steps: Annotated[int, Meta(ge=1, le=MAX_STEPS)] | None = None
    step_size: Positive | None = None
    schedule: Literal["constant", "1/sqrt(t)", "1/t"] | None = None
    l2: NonNegative = 0.0
    radius: Positive | None = None
    momentum: Fraction | None = None
    averaging: Literal["none", "polyak", "recent"] | None = None
    bands: Annotated[int, Meta(ge=1, le=MAX_BANDS)] | None = None
    intercept: bool = True
    warm_start: Name | None = None

    @property
    def chooses_steps(self) -> bool:
        """Whether a setting of the plain step is given."""
        choices = self.step_size, self.schedule, self.momentum, self.averaging, self.bands
        return any(choice is not None for choice in choices)


class ServiceSettings(Table, frozen=True):
    state: Name | None = None
    listen: Name | None = None
    publish_interval: NonNegative = 1.0
    flush_after: Positive | None = None
    stdout: Literal["last", "all", "none"] = "last"
    token_file: Name | None = None


class KafkaSettings(Table, frozen=True):
    servers: Name | None = None
    topics: tuple[str, ...] = ()
    group: Name | None = None
    model_topic: Name | None = None
    updates_topic: Name | None = None
    from_beginning: bool | None = False  # None is on only after a backfill with event ids
    properties: dict[str, str] = {}
    properties_file: Name | None = None
    schema_registry: Name | None = None
    debezium: bool = False
    snapshot_below: Annotated[int, Meta(ge=0)] = 0
    accept_new_log: tuple[str, ...] = ()
    kafka_client: Literal["kafka-python", "confluent"] = "kafka-python"
    connect_json: bool = False


class ScoringSettings(Table, frozen=True):
    """For `predict` and `serve`. It is no part of Settings, which a state stores."""

    model: Name | None = None
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    keep: tuple[Name, ...] = ()
    reasons: Annotated[int, Meta(ge=1, le=MAX_FIELDS)] | None = None
    model_group: Name | None = None
    output_topic: Name | None = None


class Settings(Table, frozen=True):
    privacy: PrivacySettings = PrivacySettings()
    input: InputSettings = InputSettings()
    features: dict[str, Feature] | None = None
    learning: LearningSettings = LearningSettings()
    service: ServiceSettings = ServiceSettings()
    kafka: KafkaSettings = KafkaSettings()
    fields: dict[str, Feature] | None = None  # like `features`, but the others are discovered
