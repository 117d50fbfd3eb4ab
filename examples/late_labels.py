"""Joins events to labels that arrive later, and writes labelled records for streamdp to learn from.

Both topics hold JSON objects, are keyed by the event's id, and have the same number of partitions.
It needs `pip install quixstreams`. Its state folder and its changelog topic hold raw events.
"""

import argparse
import logging
from datetime import timedelta
from typing import Any

from quixstreams import Application, State

Record = dict[str, Any]

PATIENCE = timedelta(days=60)  # how long an event waits for its label


def join(part: Record, state: State) -> Record | None:
    """Gives each id's record once, since a record that is learned twice is protected less."""
    if state.get("joined"):
        return None
    parts = part | state.get("parts", {})
    if len(parts) < 2:
        state.set("parts", parts, ttl=PATIENCE)
        return None
    state.delete("parts")
    state.set("joined", True, ttl=PATIENCE)
    return {**parts["event"], **parts["label"]}


def skip(error: Exception, *_: object) -> bool:
    logging.warning("skipped a message: %s", type(error).__name__)  # its text could quote it
    return True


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
        on_consumer_error=skip,
    )

    def read(topic: str, side: str) -> Any:
        messages = app.dataframe(app.topic(topic))
        objects = messages.filter(lambda v, key, *_: key and isinstance(v, dict), metadata=True)
        return objects.apply(lambda value: {side: value})

    both = read(options.events, "event").concat(read(options.labels, "label"))
    both.apply(join, stateful=True).filter(bool).to_topic(app.topic(options.output))
    app.run()


if __name__ == "__main__":
    main()
