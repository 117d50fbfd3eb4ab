"""Workers beside one process: the model's quality, and the CPU that each side spends.

FOLDER holds the streams, as for benchmarks.accuracy. Needs Linux, Java and Maven.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from benchmarks.accuracy import DELTA, Stream, chances_of, find_streams
from benchmarks.speed import synthetic
from benchmarks.streams import Record, print_head, print_row, read_records
from streamdp import Model
from tests.broker import Broker
from tests.kafka.pipeline import Daemon
from tests.workers.fleet import Fleet, settle

PARTITIONS_EACH = 2
SETTINGS = f'[privacy]\nepsilon = 1.0\ndelta = {DELTA}\n[input]\nlabel = "label"\n'


class Running(NamedTuple):
    fleet: Fleet
    learner: Daemon
    workers: list[Daemon]

    def learn(self, values: list[bytes]) -> dict[str, Any]:
        """Produces faster than the workers read, and gives the last model."""
        producer = self.fleet.producer(queue_buffering_max_messages=0, linger_ms=20)
        before = self.learner.model()["records"]
        partitions = cycle(range(PARTITIONS_EACH * len(self.workers)))
        for value, partition in zip(values, partitions, strict=False):
            producer.produce(self.fleet.topic, value, partition=partition)
        producer.flush()
        # Seldom, and not over HTTP, which would cost the learner CPU.
        while (model := self._model())["records"] < before + len(values):
            assert not model["lost"] and self.learner.process.poll() is None
            time.sleep(0.3)
        return model

    def cpu_seconds(self) -> np.ndarray:
        """The learner's, and all the workers' together, since they started."""
        return np.array([_cpu_seconds(self.learner), sum(map(_cpu_seconds, self.workers))])

    def _model(self) -> dict[str, Any]:
        return json.loads((self.fleet.folder / "state" / "model.json").read_bytes())


def _cpu_seconds(daemon: Daemon) -> float:
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def encoded(records: Iterable[Record]) -> list[bytes]:
    return [json.dumps(record).encode() for record in records]


@contextmanager
def running(broker: Broker, count: int, *flags: object) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as name, closing(Fleet(broker, Path(name))) as fleet:
        (fleet.folder / "streamdp.toml").write_text(SETTINGS)
        fleet.create(PARTITIONS_EACH * count)
        learner = fleet.start("run", "--state", fleet.folder / "state", *flags)
        workers = [fleet.worker(*flags) for _ in range(count)]
        settle(workers, PARTITIONS_EACH * count)
        yield Running(fleet, learner, workers)
        fleet.delete()


def compare_quality(broker: Broker, stream: Stream, counts: Iterable[int], runs: int) -> None:
    values = encoded(read_records(stream.train))

    def by_workers(count: int) -> list[float]:
        with running(broker, count, "--classes", ",".join(map(str, stream.classes))) as system:
            model = Model.from_json(json.dumps(system.learn(values)))
        return stream.score(chances_of(model))

    def report(who: str, scores: Any) -> None:
        auc, accuracy, *_ = np.transpose(scores)
        cells = (
            "" if np.isnan(s).any() else f"{s.mean():.4f} ± {s.std():.4f}" for s in (auc, accuracy)
        )
        print_row(stream.name, who, *cells)

    report("one process", stream.private_scores(1.0, "jsonl", runs))
    for count in counts:
        report(f"{count} workers", [by_workers(count) for _ in range(runs)])


def compare_cost(broker: Broker, count: int, records: int) -> None:
    def report(work: str, seconds: np.ndarray) -> None:
        learner, worker = seconds / records * 1e6
        print_row(work, f"{learner:.2f}", f"{worker:.1f}", f"1/{worker / learner:.0f}")

    values = encoded(synthetic(records))
    with running(broker, count) as system:
        started = system.cpu_seconds()
        system.learn(values)
        warm = system.cpu_seconds()
        system.learn(values)
        report(f"The first {records:,}, with start-up", warm)
        report(f"The first {records:,}", warm - started)
        report(f"The next {records:,}", system.cpu_seconds() - warm)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", multiple=True, default=["adult", "kdd", "cost"], help="A stream, or cost.")
@click.option("--workers", "counts", multiple=True, default=[3])
@click.option("--runs", default=3)
@click.option("--records", default=1_000_000, help="Of 30 numeric fields, for the cost.")
def main(
    folder: Path, only: tuple[str, ...], counts: tuple[int, ...], runs: int, records: int
) -> None:
    with Broker() as broker, tempfile.TemporaryDirectory() as scratch:
        if names := [name for name in only if name != "cost"]:
            print_head("Stream", "Learned by", "AUC", "Accuracy")
            for stream in find_streams(folder, Path(scratch), names):
                compare_quality(broker, stream, counts, runs)
        for count in counts if "cost" in only else ():
            print()
            print_head(f"Records, {count} workers", "Learner, CPU µs each", "Worker", "Ratio")
            compare_cost(broker, count, records)


if __name__ == "__main__":
    main()
