"""Kafka as a Source: all partitions of some topics, with positions claimed in a group."""

import logging
import threading
import time
import uuid
from concurrent.futures import Future
from typing import Any

import msgspec

from streamdp.errors import SettingsError
from streamdp.kafka.claims import Claims
from streamdp.kafka.cluster import CONNECT_SECONDS, Cluster, patiently
from streamdp.kafka.config import client_config
from streamdp.kafka.feed import Feed
from streamdp.kafka.group import Group
from streamdp.kafka.reader import Reader, Truncated
from streamdp.kafka.resume import Memo, resume, truncated
from streamdp.kafka.topics import NO_EPOCH, list_partitions
from streamdp.kafka.values import Preparer, ValueDecoder
from streamdp.limits import MAX_RECORD_BYTES
from streamdp.records.layout import Decoder
from streamdp.settings import Settings
from streamdp.sources.base import Chunk, Health, Position, Start

log = logging.getLogger(__name__)

_JOIN_SECONDS = 60
# A change of leader interrupts reading for a moment. That is not an outage.
_OUTAGE_SECONDS = 1.0


class KafkaSource:
    ended = False
    largest_value = MAX_RECORD_BYTES
    # These come with `start`.
    _claims: Claims
    _feed: Feed
    _memo: Memo
    _stored: dict[str, int]
    _skipped_at_start: int

    def __init__(self, settings: Settings) -> None:
        if not settings.kafka.topics or not settings.kafka.group:
            raise SettingsError("reading from Kafka needs --topic and --group")
        self.health = Health()
        self._settings, self._group_name = settings.kafka, settings.kafka.group
        self._config = client_config(settings.kafka)
        self._preparer = Preparer(settings, self._config.registry)
        self._decoder = ValueDecoder()
        self._started = False
        self._troubled_at: float | None = None

    def start(self, confirmed: Position, unconfirmed: Position | None) -> Start:
        # On a thread, because kafka-python's event loop would swallow a KeyboardInterrupt.
        outcome: Future[Start] = Future()

        def take_hold() -> None:
            try:
                outcome.set_result(self._take_hold(confirmed, unconfirmed))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=take_hold, name="kafka-start", daemon=True).start()
        start = outcome.result()
        self._claims.background.start()
        self._feed.background.start()
        self._started = True
        return start

    def decoder(self) -> Decoder:
        return self._decoder

    def poll(self, timeout: float) -> list[Chunk]:
        self._claims.background.raise_failure()
        try:
            chunks = self._feed.take(timeout)
        except Truncated as error:
            raise truncated(error.stream, self._stored) from None
        self._update_health()
        return chunks

    def memo(self, offsets: dict[str, int]) -> dict[str, Any]:
        cursors = self._feed.reader.cursors
        epochs = {s: cursors[s].epoch_before(offsets[s]) for s in offsets if s in cursors}
        known = {s: epoch for s, epoch in (self._memo.epochs | epochs).items() if epoch != NO_EPOCH}
        return dict(msgspec.to_builtins(msgspec.structs.replace(self._memo, epochs=known)))

    def confirm(self, position: Position) -> bool:
        self._stored = position.offsets
        claimed = self._claims.confirm(position)
        if claimed and self._memo.earlier:
            self._memo = msgspec.structs.replace(self._memo, earlier=())
        self._update_health()
        return claimed

    def close(self) -> None:
        if self._started:
            self._feed.background.stop(patience=0)
            self._claims.close()

    def _take_hold(self, confirmed: Position, unconfirmed: Position | None) -> Start:
        instance = Memo.of(unconfirmed or confirmed).instance or f"streamdp-{uuid.uuid4().hex}"
        cluster = Cluster(self._config)
        group = self._open_group(cluster, instance)

        def join() -> Start:
            partitions = list_partitions(cluster, self._settings.topics)
            group.join(partitions.values())
            commits = group.offsets(partitions.values())
            plan = resume(cluster, self._settings, partitions, commits, confirmed, unconfirmed)
            self._memo = msgspec.structs.replace(
                plan.memo, group=self._group_name, instance=instance
            )
            self._stored, self._skipped_at_start = plan.start.offsets, plan.skipped
            self._claims = Claims(cluster, group, partitions, commits, plan.floor)
            reading = Cluster(self._config)
            reader = Reader(
                reading,
                partitions,
                plan.start.offsets,
                plan.memo.epochs,
                largest_value=self.largest_value,
            )
            self._feed = Feed(reader, self._preparer, reading.close)
            return plan.start

        try:
            patiently(lambda: list_partitions(cluster, self._settings.topics), CONNECT_SECONDS)
            return patiently(join, _JOIN_SECONDS)
        except Exception:
            group.leave()
            cluster.close()
            raise

    def _open_group(self, cluster: Cluster, instance: str) -> Group:
        return Group(cluster, self._group_name, instance)

    def _update_health(self) -> None:
        health, now = self.health, time.monotonic()
        health.lag, health.held_up = self._feed.lag(), self._feed.held_up
        health.skipped = self._skipped_at_start + self._feed.reader.skipped
        reason = self._feed.background.outage or self._claims.background.outage
        self._troubled_at = (self._troubled_at or now) if reason else None
        if self._troubled_at is not None and now - self._troubled_at < _OUTAGE_SECONDS:
            return
        if health.up and reason:
            log.warning("paused: %s", reason)
        elif not health.up and not reason:
            log.info("reading from Kafka again")
        health.up, health.reason = reason is None, reason
