"""Decides at start-up which checkpoint to keep. In doubt it loses learning and keeps privacy."""

import logging
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.lineage.live_change import go_on
from streamdp.lineage.warm_start import warm_state
from streamdp.schema.document import Document
from streamdp.schema.fixed_settings import differences
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.predictor import load_document
from streamdp.sources.base import Source
from streamdp.sources.ledger import Ledger, surviving
from streamdp.state.changes import refuse_unsafe_changes
from streamdp.state.checkpoint import Checkpoint
from streamdp.state.database import damaged
from streamdp.state.origin import load_origin, with_origin
from streamdp.state.store import Store
from streamdp.training.learner import Learner

log = logging.getLogger(__name__)

COUNTS_LOST = (
    "the group has used records that this state has not counted, so the cap for each person "
    "cannot be kept. The last model can still predict, but must not learn"
)


class Recovered(NamedTuple):
    learner: Learner
    ledger: Ledger
    updated_at: float
    document: bytes | None = None  # the stored document, if it still describes the learner
    stored: Ledger | None = None  # the stored ledger, if that document is confirmed with it


def recover(store: Store, source: Source, spec: ModelSpec, now: float) -> Recovered:
    confirmed, unconfirmed = store.load(confirmed=True), store.load(confirmed=False)
    if (newest := unconfirmed or confirmed) and newest.counts_lost:
        raise PrivacyError(COUNTS_LOST)
    binding = [each for each in (unconfirmed, confirmed) if each and each.is_binding]
    for checkpoint in binding:  # the source has yet to say which is kept
        refuse_unsafe_changes(spec, checkpoint, store)
    published = _published(store.folder)
    if (origin := load_origin(spec, newest)) is None and spec.settings.learning.warm_start:
        log.info("this state has learned already, so --warm-start is not used")
    warm = warm_state(spec, origin.document) if origin else None
    if origin and origin.folder and origin.has_same_ids:
        store.inherit_events(origin.folder)

    ledgers = (
        with_origin(origin, confirmed.ledger if confirmed else Ledger()),
        with_origin(origin, unconfirmed.ledger) if unconfirmed else None,
    )
    start = source.start(*ledgers)
    kept = newest if start.keep_unconfirmed else confirmed
    if published and not start.rolled_back and _is_ahead(published, kept):
        raise damaged(store.folder, "model.json is newer than the database")
    if start.rolled_back and spec.plan.max_per_person is not None:
        if kept:
            store.save(replace(kept, counts_lost=True), confirmed=kept is confirmed)
        raise PrivacyError(COUNTS_LOST)
    if unconfirmed and not start.keep_unconfirmed:
        store.drop_unconfirmed_events()
    # The records of a file are the operator's to choose, but a topic may repeat an origin's events.
    lacks_ids = origin and origin.document.privacy.event_window and not origin.has_same_ids
    missed_events = start.rolled_back or (lacks_ids and spec.settings.kafka.servers)
    if spec.plan.event_window is not None and missed_events:
        store.mark_events_lost(spec.plan.event_window)

    before = surviving(*ledgers, start.keep_unconfirmed)
    with_workers = spec.settings.kafka.updates_topic is not None
    ledger = replace(before, offsets=before.offsets | start.offsets, with_workers=with_workers)
    if origin and origin.folder:
        log.info("starting from the model %s, and from what its state has used", origin.document.id)
    elif origin:
        log.info(
            "starting from the model %s. Without its state's folder, it is up to you that it, and "
            "any that it started from, learned from none of the records to come",
            origin.document.id,
        )
    changed = differences(spec.fixed, kept.fixed) if kept else []
    if warm or kept is None or (changed and not binding):
        return Recovered(Learner(spec, warm), ledger, now)

    learner, model_id = Learner(spec, kept.learner), kept.learner.id
    learner.resume()
    if changed:
        log.info("the state goes on with other settings for %s", ", ".join(changed))
        go_on(learner, ModelSpec(kept.settings), store.period.used)
    if start.rolled_back:
        log.warning("the group is ahead of this state: skipping forward, under a new model id")
    # A learner and one process watch different groups, so neither sees the other's rollback.
    if start.rolled_back or with_workers != before.with_workers:
        learner.take_new_id()
    if changed or learner.state.id != model_id:
        return Recovered(learner, ledger, now if changed else kept.updated_at)
    stored = None if unconfirmed else before
    return Recovered(learner, ledger, kept.updated_at, bytes(kept.document), stored)


def _published(folder: Path | None) -> Document | None:
    """Load model.json, if any. It shows commits that SQLite silently lost with its WAL."""
    if folder is None or not (path := folder / "model.json").exists():
        return None
    try:
        return load_document(path)
    except SettingsError:
        raise StreamdpError(
            f"the state in {folder} is damaged (model.json cannot be read, so it cannot show that "
            "the database is the newest); nothing was overwritten or published. If you know that "
            "no other file of the folder was lost or restored, delete model.json"
        ) from None


def _is_ahead(published: Document, kept: Checkpoint | None) -> bool:
    if kept is None or published.records > kept.learner.records:
        return True
    return published.id == kept.learner.id and published.step > kept.learner.step
