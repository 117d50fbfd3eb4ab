"""Keeps a warm-started state from the records that its origin, or any model before it, has used."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from streamdp.errors import PrivacyError
from streamdp.schema.document import Document
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.predictor import load_document
from streamdp.sources.ledger import APPENDED, INHERITED, UNNAMED, Ledger, furthest, topic_of
from streamdp.sources.passes import without_pass
from streamdp.state.checkpoint import Checkpoint
from streamdp.state.database import DATABASE, damaged
from streamdp.state.store import read_checkpoint


class Origin(NamedTuple):
    document: Document
    ledger: Ledger  # without the old state's folder, only the document's offsets
    folder: Path | None = None
    has_same_ids: bool = False  # the folder has every event id that the new state would remember


def load_origin(spec: ModelSpec, stored: Checkpoint | None) -> Origin | None:
    """Load the --warm-start model, unless this state has learned: the old one may then be gone."""
    if not (given := spec.settings.learning.warm_start) or (stored and stored.is_binding):
        return None
    path = Path(given, "model.json") if Path(given).is_dir() else Path(given)
    document = load_document(path)
    if (folder := _state_folder(path)) is None:
        return Origin(document, Ledger(document.offsets))
    old = read_checkpoint(folder)
    if document.id == old.learner.id and document.step > old.learner.step:
        raise damaged(folder, f"{path.name} is newer than the database")
    has_same_ids = can_take_ids(spec, old)
    ledger = replace(old.ledger, offsets=furthest(document.offsets, old.ledger.offsets.items()))
    if not has_same_ids:
        ledger = replace(ledger, runs=ledger.runs.without_slots())
    return Origin(document, ledger, folder, has_same_ids)


def can_take_ids(spec: ModelSpec, old: Checkpoint) -> bool:
    before, now = old.fixed.privacy, spec.fixed.privacy
    # A state keeps a change stream's keys while it reads other inputs, with no window.
    window = before.event_window or now.event_window or 0
    return before.event_id == now.event_id and 0 < (now.event_window or 0) <= window


def with_origin(origin: Origin | None, own: Ledger) -> Ledger:
    """Add the origin's usage to a ledger. Its topics continue; its files are only remembered."""
    if origin is None:
        return own
    old, ids = origin.ledger, origin.ledger.kafka.topic_ids | own.kafka.topic_ids
    recreated = {topic for topic, id in old.kafka.topic_ids.items() if id != ids[topic]}
    used = ((_as_inherited(s), n) for s, n in old.offsets.items() if topic_of(s) not in recreated)
    origins = (replace(old.kafka, origins=()), *old.kafka.origins) if origin.folder else ()
    return replace(
        own,
        offsets=furthest(own.offsets, used),
        files={_as_inherited(stream): entry for stream, entry in old.files.items()},
        kafka=replace(own.kafka, topic_ids=ids, origins=origins),
        runs=old.runs,
    )


def refuse_inherited_name(ledger: Ledger, appended: str) -> None:
    if APPENDED + appended in _inherited(ledger):
        raise PrivacyError(
            "a model that this one started from has learned from an input of this --append name. "
            "Give the new model only records that are new, under a new name"
        )


def refuse_resuming(ledger: Ledger) -> None:
    if UNNAMED in _inherited(ledger):
        raise PrivacyError(
            "--resume cannot skip the records that the model of --warm-start has learned from. "
            "Give the new model only records that are new, with --append and a new name"
        )


def _state_folder(model: Path) -> Path | None:
    """Return the state folder that holds this model as model.json or in history/, or None."""
    folder = model.resolve().parent
    if folder.name == "history":
        folder = folder.parent
    elif model.resolve().name != "model.json":
        return None
    return folder if (folder / DATABASE).exists() else None


def _as_inherited(stream: str) -> str:
    return INHERITED + stream.removeprefix(INHERITED) if "/" in stream else stream


def _inherited(ledger: Ledger) -> Collection[str]:
    used = [s for s, offset in ledger.offsets.items() if offset and s.startswith(INHERITED)]
    streams = {stream.removeprefix(INHERITED) for stream in used}
    return streams | set(map(without_pass, streams))
