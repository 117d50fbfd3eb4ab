"""The small programs that benchmarks/speed.py runs as whole processes."""

import json
import sys
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any


def river_pipeline(categories: bool) -> Any:
    from river import compose, linear_model, preprocessing

    if not categories:
        return preprocessing.StandardScaler() | linear_model.LogisticRegression()
    numbers = compose.SelectType(int, float) | preprocessing.StandardScaler()
    texts = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
    return (numbers + texts) | linear_model.LogisticRegression()


def river(path: str, kind: str) -> None:
    model = river_pipeline(kind == "mixed")
    with Path(path).open() as file:
        for line in file:
            record = json.loads(line)
            label = record.pop("label")
            model.learn_one(record, label)


def river_events(path: str, one_hot: str) -> None:
    """The two amounts are scaled. The hour, the categories, the tags and the words are one-hot.

    `one_hot` is "encoder" for River's own OneHotEncoder, or "inline" for the quickest way.
    """
    from river import linear_model, preprocessing

    scaler, model = preprocessing.StandardScaler(), linear_model.LogisticRegression()
    encoder = preprocessing.OneHotEncoder(drop_zeros=True)
    with Path(path).open() as file:
        for event in map(json.loads, file):
            merchant, card, device = event["merchant"], event["card"], event["device"]
            numbers = {"amount": event["amount"], "age": card["age_days"]}
            scaler.learn_one(numbers)
            words = [word for word in event["description"].split() if word.isalpha()]
            if one_hot == "encoder":
                categories = {
                    "hour": event["ts"][11:13],
                    "merchant": merchant["id"],
                    "mcc": merchant["mcc"],
                    "card": card["country"],
                    "device": device["country"],
                    "channel": device["channel"],
                    "tag": event["tags"],
                    "word": words,
                }
                encoder.learn_one(categories)
                ones = encoder.transform_one(categories)
            else:
                held = [
                    f"hour={event['ts'][11:13]}",
                    f"merchant={merchant['id']}",
                    f"mcc={merchant['mcc']}",
                    f"card={card['country']}",
                    f"device={device['country']}",
                    f"channel={device['channel']}",
                    *[f"tag={tag}" for tag in event["tags"]],
                    *[f"word={word}" for word in words],
                ]
                ones = dict.fromkeys(held, 1)
            model.learn_one(scaler.transform_one(numbers) | ones, event["label"])


def poll(servers: str, topic: str, count: str) -> None:
    from kafka import KafkaConsumer

    consumer = KafkaConsumer(topic, bootstrap_servers=servers, auto_offset_reset="earliest")
    missing = int(count)
    while missing > 0:
        missing -= sum(map(len, consumer.poll(timeout_ms=1000).values()))


def calls(path: str, who: str, count: str) -> None:
    """Prints calls for each CPU-second: of learn_one, then of predict_proba_one."""
    from streamdp import DPClassifier

    model = DPClassifier(1.0) if who == "streamdp" else river_pipeline(categories=False)

    def rate(call: Callable[[Any, int], object]) -> float:
        """No record comes twice, since a model would take the repeats for evidence."""
        seconds = 0.0
        with Path(path).open() as file:
            while records := list(map(json.loads, islice(file, 50_000))):
                labels = [record.pop("label") for record in records]
                began = time.process_time()
                deque(map(call, records, labels), maxlen=0)
                seconds += time.process_time() - began
        return int(count) / seconds

    print(rate(model.learn_one), rate(lambda x, _: model.predict_proba_one(x)))


if __name__ == "__main__":
    programs = {"river": river, "events": river_events, "poll": poll, "calls": calls}
    programs[sys.argv[1]](*sys.argv[2:])
