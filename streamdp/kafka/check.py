"""Samples the topics for `streamdp check`. It joins no group and commits nothing."""

from contextlib import closing

from streamdp.errors import SettingsError, StreamdpError
from streamdp.formats.base import Decoder
from streamdp.formats.reasons import NOT_AN_OBJECT, NOT_JSON
from streamdp.kafka.client.base import Client, Partition, open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.exceptions import with_retries
from streamdp.kafka.log_changes import Truncated
from streamdp.kafka.reader import Reader
from streamdp.kafka.values.decoder import Preparer, ValueDecoder
from streamdp.settings import Settings
from streamdp.sources.base import Chunk

_COORDINATOR_SECONDS = 20  # a new cluster first has to create its topic of offsets


def sample(settings: Settings, count: int) -> tuple[Decoder, list[Chunk]]:
    """Return a decoder and up to `count` records: the newest, or the oldest if `from_beginning`."""
    kafka = settings.kafka
    if not kafka.topics:
        raise SettingsError("reading from Kafka needs --topic")
    config = client_config(kafka)
    preparer = Preparer(settings, config.registry)
    with closing(open_client(config)) as client:
        partitions = with_retries(lambda: client.partitions(kafka.topics))
        if kafka.group:  # shows whether this user may use the group
            with_retries(lambda: client.commits(config.group), _COORDINATOR_SECONDS)

        def read() -> list[Chunk]:
            chunks = _read(client, partitions, count, bool(kafka.from_beginning))
            return [preparer.prepare(chunk) for chunk in chunks]

        return ValueDecoder(), with_retries(read)


def holds_only_lines(settings: Settings) -> bool:
    """Whether the topics hold records, and none of those tried is JSON or Avro."""
    payloads = [payload for chunk in sample(settings, 100)[1] for payload in chunk.payloads]
    opened = map(ValueDecoder().open, payloads)
    return bool(payloads) and all(each in (NOT_JSON, NOT_AN_OBJECT) for each in opened)


def _read(
    client: Client, partitions: dict[str, Partition], count: int, from_beginning: bool
) -> list[Chunk]:
    offsets = client.log_offsets(partitions.values(), "oldest")
    if not from_beginning:
        newest = client.log_offsets(partitions.values(), "newest")
        # Transaction markers take offsets too.
        offsets = {s: max(oldest, newest[s] - 2 * count) for s, oldest in offsets.items()}
    turn, chunks = max(1, count // len(partitions)), []
    with closing(Reader(client, partitions, offsets, {}, turn)) as reader:
        reader.refresh()
        while count and reader.behind:
            try:
                piece = reader.read()
            except Truncated as error:
                raise StreamdpError(
                    f"the log of {error.stream} was cut just now; try again"
                ) from None
            if piece and (chunk := piece.chunk).offsets:
                payloads, kept = chunk.payloads[:count], chunk.offsets[:count]
                chunks.append(chunk._replace(payloads=payloads, offsets=kept))
                count -= len(kept)
    return chunks
