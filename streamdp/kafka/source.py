"""Kafka as a Source: all partitions of some topics, with offsets claimed in a group."""

import logging
import threading
import time
import uuid
from concurrent.futures import Future
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from streamdp.errors import SettingsError
from streamdp.formats.base import Decoder
from streamdp.kafka.background import OutageWatch
from streamdp.kafka.check import sample
from streamdp.kafka.client.base import (
    MAX_VALUE_BYTES,
    NO_EPOCH,
    Client,
    Membership,
    Records,
    open_client,
)
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.exceptions import AccessDenied, with_retries
from streamdp.kafka.feed import Feed
from streamdp.kafka.log_changes import Truncated, truncated_error
from streamdp.kafka.offsets.claims import Claims, join_exclusively
from streamdp.kafka.offsets.handover import unmatched_ids
from streamdp.kafka.offsets.resume import ResumePlan, reader_settings, resume
from streamdp.kafka.offsets.scorer_group import refuse_scorers_group
from streamdp.kafka.offsets.usage import LiveBrokers
from streamdp.kafka.reader import Reader
from streamdp.kafka.topics.journal import UPDATES_CONFIG, Journal
from streamdp.kafka.values.decoder import Preparer, ValueDecoder
from streamdp.kafka.values.keys import with_keys
from streamdp.limits import MAX_EVENT_WINDOW, MAX_RECORD_BYTES
from streamdp.privacy.events import EventIds, EventLog
from streamdp.schema.layout import Layout
from streamdp.settings import InputSettings, Settings
from streamdp.sources.base import Chunk, Health, Start
from streamdp.sources.ledger import STYLED_IDS, KafkaEntry, Ledger, id_styles, topic_of

log = logging.getLogger(__name__)

_IDS_TRIED = 200_000  # of a topic's oldest, for one that the history holds
_GROUP_SECONDS = 60  # its coordinator may be loading, or its members rebalancing
# A change of leader interrupts reading for a moment. That is not an outage.
_OUTAGE_SECONDS = 1.0


class KafkaSource:
    ended = False
    largest_value = MAX_RECORD_BYTES
    # Set by `start`.
    _plan: ResumePlan
    _claims: Claims
    _feed: Feed
    _entry: KafkaEntry
    _stored: dict[str, int]

    def __init__(self, settings: Settings) -> None:
        reader = reader_settings(settings.kafka)
        if not reader.topics or not reader.group:
            raise SettingsError("reading from Kafka needs --topic and --group")
        self.health = Health()
        self._settings, self._topics, self._group_name = settings, reader.topics, reader.group
        self._config = client_config(settings.kafka)
        self._preparer = Preparer(settings, self._config.registry)
        self._decoder = ValueDecoder()
        if settings.privacy.keys_are_ids:
            log.info(
                "each message's key is taken to name a row, which counts once. If messages with "
                "one key are different events, pass --event-id or --new-records"
            )
        self._started = False
        self._outages = OutageWatch(self.health, _OUTAGE_SECONDS, "reading from Kafka again")

    def start(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        # On a thread, because a blocked client could delay or swallow a KeyboardInterrupt.
        outcome: Future[Start] = Future()

        def acquire() -> None:
            try:
                outcome.set_result(self._acquire(confirmed, unconfirmed))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=acquire, name="kafka-start", daemon=True).start()
        start = outcome.result()
        self._claims.background.start()
        self._feed.background.start()
        self._started = True
        return start

    def decoder(self) -> Decoder:
        return self._decoder

    def require_matching_ids(
        self, layout: Layout, events: EventLog, hash_key: bytes, styles: frozenset[int]
    ) -> None:
        """Refuse a topic that may repeat a history under other ids. Call it before any commit."""
        if not self._plan.overlapping:
            return
        used, seen = EventIds(MAX_EVENT_WINDOW, hash_key, events), set[int]()

        def has_a_used_id(chunk: Chunk) -> bool:
            ids = self._decoder.decode(chunk.payloads, layout).event_ids or []
            seen.update(id_styles(ids[:STYLED_IDS]))
            return used.knows_any(ids)

        for topic in sorted(self._plan.overlapping):
            kafka = replace(self._settings.kafka, topics=(topic,), from_beginning=True)
            seen.clear()
            if sample(replace(self._settings, kafka=kafka), _IDS_TRIED, has_a_used_id)[1]:
                continue
            if seen and seen.isdisjoint(styles):
                raise unmatched_ids(topic)
            log.warning(
                "the oldest records of %r have ids like the history's, and none of its events. Any "
                "events between the export and those records are not learned",
                topic,
            )

    def poll(self, timeout: float) -> list[Chunk]:
        self._claims.background.raise_failure()
        try:
            chunks = self._feed.take(timeout)
        except Truncated as error:
            raise truncated_error(error.stream, self._stored) from None
        self._update_health()
        return chunks

    def note_used(self, stream: str, offset: int) -> None:
        pass

    def annotate(self, ledger: Ledger) -> Ledger:
        offsets, cursors = ledger.offsets, self._feed.reader.cursors
        starts = self._plan.start.offsets
        # Workers move past the leader epochs that one process stored.
        epochs = {s: e for s, e in self._entry.epochs.items() if offsets[s] == starts[s]}
        epochs |= {s: cursors[s].epoch_before(offsets[s]) for s in offsets if s in cursors}
        known = {stream: epoch for stream, epoch in epochs.items() if epoch != NO_EPOCH}
        return replace(ledger, kafka=replace(self._entry, epochs=known))

    def confirm(self, ledger: Ledger) -> bool:
        self._stored = ledger.offsets
        claimed = self._claims.confirm(ledger)
        if claimed and self._entry.earlier:
            self._entry = replace(self._entry, earlier=())
        self._update_health()
        return claimed

    def close(self) -> None:
        if self._started:
            self._feed.background.stop(timeout=0)
            self._claims.close()

    def _acquire(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        instance = (unconfirmed or confirmed).kafka.instance or f"streamdp-{uuid.uuid4().hex}"
        client = open_client(self._config)
        group = client.member(Membership(self._group_name, self._topics, "run", instance))
        brokers = LiveBrokers(client)

        def join() -> Start:
            partitions = client.partitions(self._topics)
            join_exclusively(group, partitions)
            plan = resume(brokers, self._settings, partitions, confirmed, unconfirmed)
            self._entry = replace(plan.entry, instance=instance)
            self._plan, self._stored = plan, plan.start.offsets
            self._decoder.decodes_keys = plan.entry.decodes_keys
            self._claims = Claims(client, group, partitions, plan, self._config.session_seconds)
            reader = Reader(
                open_client(self._config),
                partitions,
                plan.start.offsets,
                plan.entry.epochs,
                payloads=self._payloads,
            )
            self._feed = Feed(reader, self._preparer)
            return plan.start

        try:
            with_retries(lambda: client.partitions(self._topics))
            return with_retries(join, _GROUP_SECONDS)
        except Exception:
            group.leave()
            client.close()
            raise

    def _payloads(self, records: Records) -> list[Any]:
        payloads = records.payloads(self.largest_value)
        if self._settings.privacy.keys_are_ids:
            return with_keys(topic_of(records.stream), records.keys, payloads)
        return payloads

    def _update_health(self) -> None:
        health = self.health
        health.lag, health.held_up = self._feed.lag(), self._feed.held_up
        health.mid_record, health.waited = self._feed.inside_turn, self._feed.waited
        health.waiting = self._feed.reader.waiting
        health.skipped = self._plan.skipped + self._feed.reader.skipped
        reason = self._feed.background.outage or self._claims.background.outage
        self._outages.note(reason, time.monotonic())


class UpdatesSource(KafkaSource):
    """A learner's source: the topic of noisy sums. The workers claim the records themselves."""

    largest_value = MAX_VALUE_BYTES

    def __init__(self, settings: Settings) -> None:
        reports = InputSettings(format="reports", new_records=settings.input.new_records)
        super().__init__(replace(settings, input=reports))

    def _acquire(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        kafka = self._settings.kafka
        assert kafka.updates_topic
        with closing(open_client(self._config)) as client:
            updates = Journal(client, kafka.updates_topic, UPDATES_CONFIG)
            with_retries(lambda: client.partitions(kafka.topics))
            with_retries(updates.locate)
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
