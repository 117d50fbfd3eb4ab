"""Decides how a state that has learned from files begins a topic, which may hold their events."""

import logging
from collections.abc import Mapping

from streamdp.errors import PrivacyError
from streamdp.settings import Settings
from streamdp.sources.ledger import Ledger, topic_of
from streamdp.sources.repeats import takes_repeats

log = logging.getLogger(__name__)


class Handover:
    """It goes by settings and offsets alone, so no record decides whether the daemon goes on."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self._has_ids = bool(settings.privacy.event_id) and not ledger.is_inherited
        self.is_first = bool(ledger.history) and not ledger.kafka.topic_ids

    @property
    def starts_at_oldest(self) -> bool:
        """Where repeats add nothing, that is the default, since it leaves no gap."""
        asked = self._settings.kafka.from_beginning
        return self.is_first and self._has_ids if asked is None else asked

    def check(self, unread: Mapping[str, int], *, skips: bool) -> set[str]:
        """`unread` counts the records that wait in each partition that is new to the state.

        Returns the topics that may be read only if they write their ids as the history does.
        """
        settings, ledger = self._settings, self._ledger
        may_repeat = bool(unread) and not takes_repeats(settings)
        if may_repeat and ledger.history and not self._has_ids:
            has_field = settings.privacy.event_id
            cause = "a warm start may lack their ids" if has_field else "there is no event_id"
            raise _refusal(f"since {cause}", "none of the topic's unread records is in the history")
        others = sum(ledger.offsets.get(stream, 0) for stream in ledger.files) - ledger.history
        window = settings.privacy.remembered_slots if self._has_ids else None
        if may_repeat and others and others + sum(unread.values()) > (window or 0):
            log.warning(
                "this state has learned from files. A record that the topic holds too may "
                "spend its budget twice: see docs/kafka.md#backfill-then-live"
            )
        if self.is_first:
            log.info("going on from a history of %s records", f"{ledger.history:,}")
        if any(entry.is_cut_short for entry in ledger.files.values()):
            log.warning("a backfill was cut short. Run it again to learn the rest of the history")
        if self.is_first and skips:
            log.warning(
                "the topic's older records are skipped, so events that came after the history "
                "was exported, and before this start, are not learned"
            )
        return set(map(topic_of, unread)) if may_repeat and ledger.history else set()


def unmatched_ids(topic: str) -> PrivacyError:
    return _refusal(
        f"since {topic!r} writes their ids in another way: those of its oldest records are "
        "unknown, and made of other kinds of character",
        "it holds none of their events",
    )


def _refusal(cause: str, condition: str) -> PrivacyError:
    return PrivacyError(
        "the topic may hold records of the history, which would spend their budget twice, "
        f"{cause}. To read only records that come from now on, turn from_beginning off, in a "
        f"group that has no offsets. If {condition}, pass --new-records this once"
    )
