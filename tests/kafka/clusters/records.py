"""Records of a chosen size, and what they come to in the broker's log."""

import json

from tests.support import sphere


def padded(count, size):
    """Values of `size` bytes, or of about 100 if that is more. No feature reads the padding."""
    values = []
    for record in sphere(count):
        bare = len(json.dumps(record | {"note": ""}))
        values.append(json.dumps(record | {"note": "n" * (size - bare)}).encode())
    return values


def segments(broker, topic, partition):
    """The files of a partition that are on the broker's own disk, oldest first."""
    return sorted((broker.folder / "data" / f"{topic}-{partition}").glob("*.log"))


def batch_sizes(broker, topic, partition):
    log = b"".join(file.read_bytes() for file in segments(broker, topic, partition))
    sizes, at = [], 0
    while at < len(log):
        # A batch begins with its offset in 8 bytes, and the length of the rest in 4.
        sizes.append(12 + int.from_bytes(log[at + 8 : at + 12]))
        at += sizes[-1]
    return sizes
