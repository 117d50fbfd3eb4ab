"""Joins events to labels that arrive later, and writes labelled records for streamdp to learn from.

Both topics hold JSON objects, are keyed by the event's id, and have the same number of partitions.
It needs `pip install quixstreams`. Its state folder and its changelog topic hold raw events.
"""

import argparse
import json
import logging
from contextlib import suppress
from datetime import timedelta
from typing import Any

from quixstreams import Application, State

Record = dict[str, Any]

PATIENCE = timedelta(days=60)  # how long an event waits for its label


def join(part: dict[str, str], state: State) -> str | None:
    """Gives each id's record once, since a record that is learned twice is protected less."""
    if state.get("joined"):
        return None
    parts = part | state.get("parts", {})
    if len(parts) < 2:
        state.set("parts", parts, ttl=PATIENCE)
        return None
    state.delete("parts")
    state.set("joined", True, ttl=PATIENCE)
    return json.dumps(json.loads(parts["event"]) | json.loads(parts["label"]))


def parse(value: bytes | None) -> Record:
    """A broken message still gives a record: what one holds must not move those after it."""
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(value or b""), dict):
            return record
    logging.warning("a message is not a JSON object, and counts as an empty one")
    return {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in "kafka", "events", "labels", "output", "group", "state":
        parser.add_argument(f"--{flag}", required=True)
    options = parser.parse_args()
    app = Application(
        options.kafka,
        consumer_group=options.group,
        state_dir=options.state,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",  # so that a crash repeats no record either
        commit_interval=1,
    )

    def read(topic: str, side: str) -> Any:
        messages = app.dataframe(app.topic(topic, value_deserializer="bytes"))
        keyed = messages.filter(lambda _, key, *rest: key, metadata=True)
        return keyed.apply(lambda value: {side: json.dumps(parse(value))})

    both = read(options.events, "event").concat(read(options.labels, "label"))
    joined = both.apply(join, stateful=True).filter(lambda record: record is not None)
    joined.to_topic(app.topic(options.output, value_serializer="str"))
    app.run()


if __name__ == "__main__":
    main()
