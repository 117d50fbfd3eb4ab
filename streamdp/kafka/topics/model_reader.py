"""Reads the newest model of each group from a model topic. It joins no group."""

from typing import NamedTuple

from streamdp.errors import SettingsError
from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import open_client
from streamdp.kafka.client.config import ClientConfig
from streamdp.kafka.client.exceptions import UnknownTopic
from streamdp.kafka.topics.journal import Journal

MAX_GROUPS = 1000


class PublishedModel(NamedTuple):
    document: bytes
    at: float  # in Unix time


class ModelReader:
    def __init__(self, config: ClientConfig, topic: str) -> None:
        self._journal = Journal(open_client(config), topic, None)
        self._newest: dict[str, PublishedModel] = {}

    def newest(self) -> dict[str, PublishedModel]:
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
                self._newest[group] = PublishedModel(value, milliseconds / 1000)
            else:
                raise SettingsError(
                    f"the topic {topic!r} has over {MAX_GROUPS} keys, so it is not a model topic"
                )
        return self._newest
