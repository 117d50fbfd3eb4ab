"""The source of a learner that has workers: the topic of their noisy sums."""

import logging
from contextlib import closing

from msgspec.structs import replace

from streamdp.kafka.client.base import MAX_VALUE_BYTES, Client, open_client
from streamdp.kafka.client.exceptions import CONNECT_SECONDS, AccessDenied, with_retries
from streamdp.kafka.offsets.scorer_group import refuse_scorers_group
from streamdp.kafka.source import KafkaSource
from streamdp.kafka.topics.journal import Journal
from streamdp.settings import InputSettings, Settings
from streamdp.sources.base import Start
from streamdp.sources.ledger import Ledger

log = logging.getLogger(__name__)

UPDATES_CONFIG = {"cleanup.policy": "delete", "max.message.bytes": str(MAX_VALUE_BYTES)}
_GROUP_SECONDS = 60  # its coordinator may be loading


class UpdatesSource(KafkaSource):
    """Reads only the updates topic. The workers claim the offsets of the records themselves."""

    largest_value = MAX_VALUE_BYTES

    def __init__(self, settings: Settings) -> None:
        super().__init__(replace(settings, input=InputSettings(format="reports")))

    def _acquire(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        kafka = self._settings.kafka
        assert kafka.updates_topic
        with closing(open_client(self._config)) as client:
            updates = Journal(client, kafka.updates_topic, UPDATES_CONFIG)
            with_retries(lambda: client.partitions(kafka.topics), CONNECT_SECONDS)
            with_retries(updates.locate, CONNECT_SECONDS)
            with_retries(lambda: self._check_workers_group(client), _GROUP_SECONDS)
        return super()._acquire(confirmed, unconfirmed)

    def _check_workers_group(self, client: Client) -> None:
        group = self._settings.kafka.group
        assert group
        try:
            refuse_scorers_group(client, group)
        except AccessDenied:
            # This is safe: each worker makes the same check before it reads a record.
            log.warning("may not describe the group %r, so only the workers can check it", group)
