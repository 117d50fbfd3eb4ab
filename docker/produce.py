"""Sends made-up deliveries to a topic, as JSON.

A record that is sent twice is protected half as well. So each is drawn afresh, from a generator
that no restart repeats, and the producer is idempotent, so that a retry adds no copy.
"""

import argparse
import itertools
import json
import math
import random
import signal
import time
from contextlib import closing, suppress

from kafka import KafkaProducer

# What each adds to the log odds of being late.
WEATHER = {"clear": -1.5, "rain": 0.5, "snow": 2.5}
VEHICLES = {"bicycle": 1.0, "van": 0.0, "lorry": -1.0}


def delivery() -> dict[str, object]:
    distance, parcels = random.lognormvariate(3, 0.8), random.randint(1, 60)
    weather, vehicle = random.choice(list(WEATHER)), random.choice(list(VEHICLES))
    odds = 2.5 * (math.log(distance) - 3) + (parcels - 30) / 10
    odds += WEATHER[weather] + VEHICLES[vehicle]
    return {
        "distance_km": distance,
        "parcels": parcels,
        "weather": weather,
        "vehicle": vehicle,
        "late": "yes" if random.random() < 1 / (1 + math.exp(-odds)) else "no",
    }


def send(producer: KafkaProducer, topic: str, rate: float, count: int | None) -> None:
    began = time.monotonic()
    for number in itertools.islice(itertools.count(), count):
        if (early := began + number / rate - time.monotonic()) > 0:
            time.sleep(early)
        producer.send(topic, json.dumps(delivery()).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", required=True, metavar="HOST:PORT")
    parser.add_argument("--topic", required=True)
    parser.add_argument("--rate", type=float, default=500, help="records a second")
    parser.add_argument("--count", type=int, help="stop after so many")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    producer = KafkaProducer(bootstrap_servers=options.kafka, enable_idempotence=True, linger_ms=50)
    with closing(producer), suppress(KeyboardInterrupt):
        send(producer, options.topic, options.rate, options.count)


if __name__ == "__main__":
    main()
