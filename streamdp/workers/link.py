"""A worker's link to the learner: sums go out, models come back."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from streamdp import codec
from streamdp.clock import Clock
from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import MAX_VALUE_BYTES, Client, Entry
from streamdp.kafka.topics.journal import UPDATES_CONFIG, Journal, JournalRecord
from streamdp.schema.document import Document
from streamdp.schema.messages import NO_STAGE, Message, Spans, Update
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.predictor import parse_document
from streamdp.sources.ledger import stream_name, topic_of

_RETENTION_CHECK_SECONDS = 2


def seal(spec: ModelSpec, model_id: str, update: Update, spans: Spans) -> bytes:
    """A batch may mix topics, so it states the largest ε among them."""
    plan = spec.plan
    epsilons = [plan.for_topic(topic_of(stream)).epsilon for stream in spans]
    message = Message(
        model=model_id,
        settings_digest=spec.digest,
        epsilon=max(epsilons, default=plan.epsilon),
        delta=plan.delta,
        update=update,
        spans=spans,
    )
    if len(sealed := codec.encode(message)) > MAX_VALUE_BYTES:
        raise StreamdpError(
            f"an update of this model takes more than the {MAX_VALUE_BYTES >> 20} MiB that a "
            "message may hold: use fewer fields or classes, or run without workers"
        )
    return sealed


class _Sent(NamedTuple):
    offset: int  # in the updates topic
    spans: Spans


class Link:
    model: Document  # the newest seen; there once `find_model` has succeeded

    def __init__(self, client: Client, spec: ModelSpec, clock: Clock) -> None:
        kafka = spec.settings.kafka
        assert kafka.model_topic and kafka.updates_topic and kafka.group
        self._spec, self._key = spec, kafka.group.encode()
        self._models = Journal(client, kafka.model_topic, None)
        self._updates = Journal(client, kafka.updates_topic, UPDATES_CONFIG)
        self._unanswered: _Sent | None = None
        self._clock, self._asked_at = clock, 0.0
        self._found = False

    @property
    def answered(self) -> bool:
        """Whether the newest model has taken in this worker's last message."""
        return self._unanswered is None

    def learners_spec(self) -> ModelSpec:
        """The worker's own settings, with the learner's `[learning]`."""
        if (learning := self.model.training.learning) is None:
            raise Outage("`streamdp run --updates-topic` is of an older release; upgrade it too")
        spec = ModelSpec(replace(self._spec.settings, learning=learning))
        self._require_digest(spec.digest)
        return spec

    def find_model(self) -> bool:
        """Read back from the topic's end to this group's newest model, if there is one."""
        if self._found:
            self._take_in(self._models.catch_up())
            return True
        offsets, back = self._models.offsets(), 1
        while True:
            self._models.seek(max(offsets.start, offsets.stop - back))
            self._found = self._take_in(self._models.catch_up())
            if self._found or back >= len(offsets):
                return self._found
            back *= 8

    def follow(self, wait_seconds: float = 0) -> None:
        arrived = self._take_in(self._models.read(wait_seconds))
        is_overdue = wait_seconds and not arrived
        if is_overdue and self._unanswered and self._was_deleted(self._unanswered):
            self._unanswered = None

    def close(self) -> None:
        self._models.close()
        self._updates.close()

    def _take_in(self, stored: Iterable[JournalRecord]) -> bool:
        """Tells whether a model arrived."""
        newest = None
        for key, value, _ in stored:
            newest = value if key == self._key else newest
        if newest is not None:
            self.model = self._checked(newest)
            if self._unanswered and self._answers(self._unanswered):
                self._unanswered = None
        return newest is not None

    def send(self, message: bytes, spans: Spans) -> int:
        """Gives the message's offset."""
        offset = self._updates.append([Entry(None, message)])
        self._unanswered, self._asked_at = _Sent(offset, spans), self._clock.monotonic()
        return offset

    def announce(self, offsets: dict[str, int]) -> int:
        """A message with no records. The learner answers with a model, as it does any other."""
        spans = {stream: (offset, offset) for stream, offset in offsets.items()}
        empty = Update(0, NO_STAGE, self.model.step)
        return self.send(seal(self._spec, self.model.id, empty, spans), {})

    def has_read(self, offset: int) -> bool:
        """Whether the newest model is past this offset of the updates topic."""
        return self.model.offsets.get(stream_name(self._updates.topic, 0), 0) > offset

    def _checked(self, value: bytes) -> Document:
        topic = self._models.topic
        try:
            model = parse_document(value)
        except SettingsError as error:
            raise StreamdpError(
                f"the topic {topic!r} holds a model that this streamdp cannot read: {error}"
            ) from None
        self._require_digest(model.training.settings_digest)
        return model

    def _require_digest(self, digest: str) -> None:
        if digest != self._spec.digest:
            raise PrivacyError(
                f"the model in {self._models.topic!r} was made with other privacy, input or "
                "feature settings. Give the workers the same settings as `streamdp run`"
            )

    def _answers(self, sent: _Sent) -> bool:
        # After a retry, the learner may have taken in a copy at an earlier offset.
        used = self.model.offsets
        copied = any(used.get(stream, 0) >= end for stream, (_, end) in sent.spans.items())
        return copied or self.has_read(sent.offset)

    def _was_deleted(self, sent: _Sent) -> bool:
        """No answer will come for a sum that retention deleted while the learner was away."""
        if self._clock.monotonic() - self._asked_at < _RETENTION_CHECK_SECONDS:
            return False
        self._asked_at = self._clock.monotonic()
        return sent.offset not in self._updates.offsets()
