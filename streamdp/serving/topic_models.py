"""A model topic as a source of models. Several learners may write to it, each under its group."""

import logging

from streamdp.errors import SettingsError, StreamdpError
from streamdp.kafka.background import Outage
from streamdp.kafka.client.config import client_config
from streamdp.kafka.offsets.scorer_group import learners_group_error
from streamdp.kafka.topics.model_reader import ModelReader, PublishedModel
from streamdp.serving.model_source import FetchedModel
from streamdp.settings import KafkaSettings, ScoringSettings

log = logging.getLogger(__name__)


class TopicModelSource:
    """Follows the models of `--model-group`, or else of the only group in the topic at first."""

    def __init__(self, kafka: KafkaSettings, scoring: ScoringSettings) -> None:
        assert kafka.model_topic
        self.name = f"the topic {kafka.model_topic!r}"
        self._reader = ModelReader(client_config(kafka), kafka.model_topic)
        self._group, self._may_warn = scoring.model_group, scoring.model_group is None
        self._own_group = kafka.group if scoring.output_topic else None
        self._last: PublishedModel | None = None

    def fetch_if_changed(self) -> FetchedModel | None:
        try:
            by_group = self._reader.newest()
        except Outage as outage:
            raise StreamdpError(str(outage)) from None
        if self._own_group in by_group:
            raise learners_group_error(str(self._own_group))
        if self._group is None and len(by_group) > 1:
            raise SettingsError(
                f"{self.name} holds the models of {len(by_group)} groups; choose one with "
                f"--model-group{self._choices(by_group)}"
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
        return None if last is self._last else FetchedModel(*self._last)

    @staticmethod
    def _choices(by_group: dict[str, PublishedModel]) -> str:
        """Lists only the keys of models: a topic of records, given by mistake, has secret keys."""
        groups = [
            g for g, written in by_group.items() if written.document.startswith(b'{"format":')
        ]
        return ": " + ", ".join(map(repr, sorted(groups))) if groups else ""
