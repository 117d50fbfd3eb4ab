"""Reads files as the history of a topic, with the settings that will then read the topic."""

import logging
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from streamdp.errors import PrivacyError
from streamdp.privacy.events import Progress
from streamdp.schema.encoding import Encoding
from streamdp.schema.spec import ModelSpec
from streamdp.sources.base import Chunk, Start
from streamdp.sources.file import FileSource
from streamdp.sources.ledger import STYLED_IDS, Ledger, id_styles
from streamdp.sources.repeats import takes_repeats

log = logging.getLogger(__name__)


class HistorySource(FileSource):
    """Files whose events a topic may hold too."""

    def __init__(
        self, spec: ModelSpec, progress: Callable[[], Progress], *files: Any, **options: Any
    ) -> None:
        super().__init__(*files, **options)
        self._spec, self._progress = spec, progress
        budgets = spec.plan.topic_epsilon
        # No file tells which topic its events belong to.
        self._topic = min(budgets, key=budgets.__getitem__, default=None)
        if self._topic:
            log.info("the history gets the smallest topic_epsilon, %g", budgets[self._topic])
        self._danger: str | None = None
        self._styles = frozenset[int]()

    def start(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        ledger, progress = unconfirmed or confirmed, self._progress()
        if ledger.kafka.topic_ids and not takes_repeats(self._spec.settings):
            others, window = progress.slots - ledger.history, self._spec.plan.event_window
            if window is None:
                self._danger = "has no event_id"
            elif others > window or progress.doubted_until or ledger.is_inherited:
                self._danger = "no longer knows the id of every event"
            elif (others or not ledger.history) and not ledger.kafka.matches_ids:
                self._danger = "has never seen that files write their ids as its topics do"
        return super().start(confirmed, unconfirmed)

    def poll(self, timeout: float) -> list[Chunk]:
        if (chunks := super().poll(timeout)) and self._danger:
            raise PrivacyError(
                f"this state has begun to read Kafka, and {self._danger}, so a record that is in "
                "both these files and a topic would spend its budget twice. If no topic that it "
                "reads holds these records, pass --new-records"
            )
        decoder, has_ids = self.decoder(), self._spec.settings.privacy.event_id
        if chunks and decoder and has_ids and not self._styles:
            layout = self._spec.layout_for(Encoding())
            rows = decoder.decode(chunks[0].payloads[:STYLED_IDS], layout)
            self._styles = id_styles(rows.event_ids or ())
        return [chunk._replace(topic=self._topic) for chunk in chunks]

    def annotate(self, ledger: Ledger) -> Ledger:
        ledger = super().annotate(ledger)
        if not (used := self._used - self._first_unused):
            return ledger
        history, lasting = self._entry.history + used, self._progress().slots
        entry = replace(ledger.files[self._stream], history=history, lasting=lasting)
        entry = replace(entry, id_styles=entry.id_styles | self._styles)
        entry = replace(entry, is_cut_short=self._used < self._next_offset or bool(self.parts_left))
        return replace(ledger, files=ledger.files | {self._stream: entry})
