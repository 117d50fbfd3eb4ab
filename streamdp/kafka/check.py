"""Samples the topics for `streamdp check`. It joins no group and commits nothing."""

from collections.abc import Callable, Generator
from contextlib import closing
from itertools import islice

from streamdp.errors import SettingsError, StreamdpError
from streamdp.formats.base import Decoder
from streamdp.kafka.client.base import Client, Partition, open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.exceptions import with_retries
from streamdp.kafka.log_changes import Truncated
from streamdp.kafka.reader import Reader
from streamdp.kafka.values.decoder import Preparer, ValueDecoder
from streamdp.settings import Settings
from streamdp.sources.base import Chunk

_COORDINATOR_SECONDS = 20  # a new cluster first has to create its topic of offsets


def sample(
    settings: Settings, count: int, sought: Callable[[Chunk], bool] | None = None
) -> tuple[Decoder, list[Chunk]]:
    """Return a decoder and up to `count` records: the newest, or the oldest if `from_beginning`.

    With `sought`, only the first chunk that it accepts is returned.
    """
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
            with closing(_read(client, partitions, count, bool(kafka.from_beginning))) as chunks:
                prepared = map(preparer.prepare, chunks)
                return list(islice(filter(sought, prepared), 1) if sought else prepared)

        return ValueDecoder(), with_retries(read)


def _read(
    client: Client, partitions: dict[str, Partition], count: int, from_beginning: bool
) -> Generator[Chunk, None, None]:
    offsets = client.log_offsets(partitions.values(), "oldest")
    if not from_beginning:
        newest = client.log_offsets(partitions.values(), "newest")
        # Transaction markers take offsets too.
        offsets = {s: max(oldest, newest[s] - 2 * count) for s, oldest in offsets.items()}
    turn = max(1, count // len(partitions))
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
                yield chunk._replace(payloads=payloads, offsets=kept)
                count -= len(kept)
