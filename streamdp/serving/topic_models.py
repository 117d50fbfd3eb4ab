"""A model topic as a source of models. Several learners may write to it, each under its group."""

import logging

from streamdp.errors import SettingsError, StreamdpError
from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.exceptions import UnknownTopic
from streamdp.kafka.offsets.scorer_group import learners_group_error
from streamdp.kafka.topics.journal import Journal
from streamdp.serving.model_source import FetchedModel
from streamdp.settings import KafkaSettings, ScoringSettings

log = logging.getLogger(__name__)

MAX_GROUPS = 1000


class TopicModelSource:
    """Follows the models of `--model-group`, or else of the only group in the topic at first."""

    def __init__(self, kafka: KafkaSettings, scoring: ScoringSettings) -> None:
        assert kafka.model_topic
        self.name = f"the topic {kafka.model_topic!r}"
        self._journal = Journal(open_client(client_config(kafka)), kafka.model_topic, None)
        self._newest: dict[str, FetchedModel] = {}  # by group
        self._group, self._may_warn = scoring.model_group, scoring.model_group is None
        self._own_group = kafka.group if scoring.output_topic else None
        self._last: FetchedModel | None = None

    def fetch_if_changed(self) -> FetchedModel | None:
        try:
            by_group = self._catch_up()
        except Outage as outage:
            raise StreamdpError(str(outage)) from None
        if self._own_group in by_group:
            raise learners_group_error(str(self._own_group))
        if self._group is None and len(by_group) > 1:
            raise SettingsError(
                f"{self.name} holds the models of {len(by_group)} groups; choose one with "
                f"--model-group{self._choices()}"
            )
        if self._group is None:
            self._group = next(iter(by_group), None)
        if self._group is None or self._group not in by_group:
            whose = "" if self._group is None else f" of the group {self._group!r}"
            raise StreamdpError(f"{self.name} holds no model{whose}")
        if self._may_warn and len(by_group) > 1:
            self._may_warn = False
            log.warning(
                "another group now writes to %s too. This scorer keeps to %r, and its next start "
                "will need --model-group",
                self.name,
                self._group,
            )
        last, self._last = self._last, by_group[self._group]
        return None if last is self._last else self._last

    def _catch_up(self) -> dict[str, FetchedModel]:
        """Return each group's newest model. Raises Outage rather than return a stale one."""
        journal, topic = self._journal, self._journal.topic
        try:
            if journal.partition != journal.locate():
                self._newest = {}
        except UnknownTopic:
            raise Outage(f"there is no topic {topic!r}, which its learner would create") from None
        for key, value, milliseconds in journal.catch_up():
            group = (key or b"").decode(errors="replace")
            if value is None:
                self._newest.pop(group, None)
            elif group in self._newest or len(self._newest) < MAX_GROUPS:
                self._newest[group] = FetchedModel(value, milliseconds / 1000)
            else:
                raise SettingsError(
                    f"the topic {topic!r} has over {MAX_GROUPS} keys, so it is not a model topic"
                )
        return self._newest

    def _choices(self) -> str:
        """Lists only the keys of models: a topic of records, given by mistake, has secret keys."""
        groups = [g for g, model in self._newest.items() if model.text.startswith(b'{"format":')]
        return ": " + ", ".join(map(repr, sorted(groups))) if groups else ""
