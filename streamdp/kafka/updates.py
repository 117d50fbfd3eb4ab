"""The learner's source: the topic of its workers' sums."""

from contextlib import closing

from msgspec.structs import replace

from streamdp.kafka.client import MAX_VALUE_BYTES, open_client
from streamdp.kafka.journal import Journal
from streamdp.kafka.refusals import CONNECT_SECONDS, patiently
from streamdp.kafka.source import KafkaSource
from streamdp.settings import InputSettings, Settings
from streamdp.sources.base import Start
from streamdp.sources.ledger import Ledger

UPDATES_CONFIG = {"cleanup.policy": "delete", "max.message.bytes": str(MAX_VALUE_BYTES)}


class UpdatesSource(KafkaSource):
    """Reads the updates topic alone. The offsets of the records are the workers' to claim."""

    largest_value = MAX_VALUE_BYTES

    def __init__(self, settings: Settings) -> None:
        super().__init__(replace(settings, input=InputSettings(format="reports")))

    def _take_hold(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        patiently(self._look_at_topics, CONNECT_SECONDS)
        return super()._take_hold(confirmed, unconfirmed)

    def _look_at_topics(self) -> None:
        kafka = self._settings.kafka
        assert kafka.updates_topic
        with closing(open_client(self._config)) as client:
            client.partitions(kafka.topics)
            Journal(client, kafka.updates_topic, UPDATES_CONFIG).locate()
