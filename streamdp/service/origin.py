"""Keeps a warm-started state from the inputs that its origin, or any model before it, has used."""

from collections.abc import Collection

from msgspec.structs import replace

from streamdp.errors import PrivacyError
from streamdp.schema.document import Document
from streamdp.service.inputs import without_pass
from streamdp.sources.ledger import APPENDED, INHERITED, UNNAMED, Ledger


def past(origin: Document | None, ledger: Ledger) -> Ledger:
    """Kafka goes on after the origin's offsets. Its files are kept by name, and cannot go on."""
    offsets = dict(ledger.offsets)
    for stream, offset in origin.offsets.items() if origin else ():
        name = INHERITED + stream.removeprefix(INHERITED) if "/" in stream else stream
        offsets[name] = max(offset, offsets.get(name, 0))
    return replace(ledger, offsets=offsets)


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


def _inherited(ledger: Ledger) -> Collection[str]:
    used = [s for s, offset in ledger.offsets.items() if offset and s.startswith(INHERITED)]
    streams = {stream.removeprefix(INHERITED) for stream in used}
    return streams | set(map(without_pass, streams))
