"""Decides at start-up what may be kept. In doubt it loses learning and keeps privacy."""

import logging
import time
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from streamdp.errors import PrivacyError, SettingsError
from streamdp.learning.learner import Learner
from streamdp.learning.model import Model
from streamdp.learning.recipe import Recipe
from streamdp.service.store import Checkpoint, Store, damaged
from streamdp.sources.base import Position, Source

log = logging.getLogger(__name__)

WITH_WORKERS = "with_workers"  # in the memo: the last run read an updates topic
COUNTS_LOST = (
    "the group has used records that this state has not counted, so the cap for each person "
    "cannot be kept. The last model can still predict, but must not learn"
)


class Recovered(NamedTuple):
    learner: Learner
    offsets: dict[str, int]
    memo: dict[str, Any]
    updated_at: float
    document: bytes | None  # the stored document, if it still describes the learner


def recover(store: Store, source: Source, recipe: Recipe) -> Recovered:
    confirmed, unconfirmed = store.load(confirmed=True), store.load(confirmed=False)
    if newest := unconfirmed or confirmed:
        changed = recipe.differences(newest.fixed)
        if changed and _is_binding(newest):
            raise PrivacyError(
                f"the state in {store.folder} was made with other settings for {changed}. "
                "Restore them, or use a new folder on records that this one has not seen"
            )
        if newest.counts_lost:
            raise PrivacyError(COUNTS_LOST)

    start = source.start(
        confirmed.position if confirmed else Position(),
        unconfirmed.position if unconfirmed else None,
    )
    kept = newest if start.keep_unconfirmed else confirmed
    if not start.rolled_back and _file_is_ahead(store.folder, kept):
        raise damaged(store.folder, "model.json is newer than the database")
    if start.rolled_back and recipe.plan.max_per_person is not None:
        if kept:
            store.save(msgspec.structs.replace(kept, counts_lost=True), confirmed=kept is confirmed)
        raise PrivacyError(COUNTS_LOST)
    with_workers = recipe.settings.kafka.updates_topic is not None
    if kept is None:
        return Recovered(
            Learner(recipe), dict(start.offsets), {WITH_WORKERS: with_workers}, time.time(), None
        )

    offsets, memo = kept.position.offsets | start.offsets, dict(kept.position.memo)
    # A learner and one process watch different groups, so neither sees the other's rollback.
    moved = with_workers != memo.get(WITH_WORKERS, False)
    memo[WITH_WORKERS] = with_workers
    if recipe.differences(kept.fixed):
        return Recovered(Learner(recipe), offsets, memo, time.time(), None)

    learner = Learner(recipe, kept.learner)
    if start.rolled_back:
        log.warning("the group is ahead of this state: skipping forward, under a new model id")
    if start.rolled_back or moved:
        learner.take_new_id()
        return Recovered(learner, offsets, memo, kept.updated_at, None)
    return Recovered(learner, offsets, memo, kept.updated_at, bytes(kept.document))


def _is_binding(checkpoint: Checkpoint) -> bool:
    """A first try that never met a record, and never answered a worker, binds nothing."""
    answered = checkpoint.position.memo.get(WITH_WORKERS) and checkpoint.learner.step
    return bool(checkpoint.learner.records or checkpoint.learner.lost or answered)


def _file_is_ahead(folder: Path | None, kept: Checkpoint | None) -> bool:
    """SQLite silently forgets commits if its log file is lost or cut."""
    if folder is None:
        return False
    try:
        published = Model.load(folder / "model.json")
    except SettingsError:
        return False
    return kept is None or (published.id == kept.learner.id and published.step > kept.learner.step)
