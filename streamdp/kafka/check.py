"""A look at the topics for `streamdp check`. It joins no group and commits nothing."""

from contextlib import closing

from streamdp.errors import SettingsError, StreamdpError
from streamdp.formats.base import Decoder
from streamdp.kafka.cluster import CONNECT_SECONDS, Cluster, patiently
from streamdp.kafka.config import client_config
from streamdp.kafka.group import Group
from streamdp.kafka.reader import Reader, Truncated
from streamdp.kafka.topics import NEWEST, OLDEST, Partition, list_partitions, log_offsets
from streamdp.kafka.values import Preparer, ValueDecoder
from streamdp.settings import Settings
from streamdp.sources.base import Chunk

_COORDINATOR_SECONDS = 20  # a new cluster first has to create its topic of offsets


def sample(settings: Settings, count: int) -> tuple[Decoder, list[Chunk]]:
    """Up to `count` records: the newest, or with `from_beginning` the oldest."""
    kafka = settings.kafka
    if not kafka.topics:
        raise SettingsError("reading from Kafka needs --topic")
    config = client_config(kafka)
    preparer = Preparer(settings, config.registry)
    with closing(Cluster(config)) as cluster:
        partitions = patiently(lambda: list_partitions(cluster, kafka.topics), CONNECT_SECONDS)
        if kafka.group:  # shows whether this user may use the group
            group = Group(cluster, kafka.group, instance="")
            patiently(group.offsets, _COORDINATOR_SECONDS)

        def read() -> list[Chunk]:
            chunks = _read(cluster, partitions, count, kafka.from_beginning)
            return [preparer.prepare(chunk) for chunk in chunks]

        return ValueDecoder(), patiently(read, CONNECT_SECONDS)


def _read(
    cluster: Cluster, partitions: dict[str, Partition], count: int, from_beginning: bool
) -> list[Chunk]:
    offsets = log_offsets(cluster, partitions.values(), OLDEST)
    if not from_beginning:
        newest = log_offsets(cluster, partitions.values(), NEWEST)
        # Transaction markers take offsets too.
        offsets = {s: max(oldest, newest[s] - 2 * count) for s, oldest in offsets.items()}
    reader = Reader(cluster, partitions, offsets, {}, turn=max(1, count // len(partitions)))
    chunks = []
    try:
        while count and reader.behind:
            for chunk, _ in reader.read_round():
                if count and chunk.offsets:
                    payloads, kept = chunk.payloads[:count], chunk.offsets[:count]
                    chunks.append(chunk._replace(payloads=payloads, offsets=kept))
                    count -= len(kept)
    except Truncated as error:
        raise StreamdpError(
            f"the log of {error.stream} was truncated just now; try again"
        ) from None
    return chunks
