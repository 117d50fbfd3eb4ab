"""Records for each CPU-second, of whole processes side by side, with all defaults on.

Needs the vowpalwabbit package, and Java and Maven for the Kafka row.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import IO

import click
import numpy as np
from kafka import KafkaProducer

from benchmarks.processes import measure
from benchmarks.streams import Record, print_head, print_row, read_records, write_jsonl
from tests.broker import Broker
from tests.support import free_port, http, wait_for

FIELDS = 30
RUN = ["streamdp", "run", "--epsilon", "1", "--label", "label"]
CLIENTS = ("kafka-python", "confluent")
PARTS = ("files", "kdd", "kafka", "calls", "memory")


def synthetic(count: int) -> Iterator[Record]:
    rng = np.random.default_rng(0)
    truth, names = rng.standard_normal(FIELDS), [f"x{i}" for i in range(FIELDS)]
    for start in range(0, count, 10_000):
        rows = rng.standard_normal((min(10_000, count - start), FIELDS)).round(4)
        labels = rows @ truth + rng.logistic(size=len(rows)) > 0
        for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
            yield dict(zip(names, row, strict=True), label=int(label))


def write_forms(folder: Path, count: int) -> None:
    """The same records in streamdp's formats and in Vowpal Wabbit's."""
    write_jsonl(folder / "data.jsonl", synthetic(count))
    with (
        (folder / "data.csv").open("w") as table,
        (folder / "vw.txt").open("w") as text,
        (folder / "vw.json").open("w") as objects,
    ):
        print(*next(synthetic(1)), sep=",", file=table)
        for record in synthetic(count):
            table.write(",".join(map(str, record.values())) + "\n")
            sign = 2 * record.pop("label") - 1
            text.write(f"{sign} | {' '.join(f'{k}:{v}' for k, v in record.items())}\n")
            objects.write(json.dumps({"_label": sign, **record}) + "\n")


class Bench:
    def __init__(self, folder: Path, count: int, repeats: int) -> None:
        self.folder, self.count, self.repeats = folder, count, repeats
        self.jsonl = folder / "data.jsonl"

    def state(self) -> list[object]:
        return ["--state", tempfile.mkdtemp(dir=self.folder)]

    def ours(self, path: Path, count: int) -> float:
        cost = measure(*RUN, *self.state(), "--listen", 0, path)
        assert json.loads(cost.output)["records"] == count
        return count / cost.cpu_seconds

    def theirs(self, count: int, *command: object) -> float:
        return count / measure(*command).cpu_seconds

    def compare(self, work: str, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
        report(work, [(ours(), theirs()) for _ in range(self.repeats)])

    def files(self) -> None:
        count, wabbit = self.count, ["vowpalwabbit", "--quiet", "--loss_function", "logistic", "-d"]
        for work, name, peer in [
            ("JSON lines, River", "data.jsonl", ["benchmarks.peers", "river", self.jsonl, "plain"]),
            (
                "JSON lines, Vowpal Wabbit",
                "data.jsonl",
                [*wabbit, self.folder / "vw.json", "--json"],
            ),
            ("CSV, Vowpal Wabbit's text", "data.csv", [*wabbit, self.folder / "vw.txt"]),
        ]:
            self.compare(
                work,
                lambda name=name: self.ours(self.folder / name, count),
                lambda peer=peer: self.theirs(count, *peer),
            )

    def kdd(self, stream: Path) -> None:
        path = write_jsonl(self.folder / "kdd.jsonl", read_records(stream))
        count = path.read_bytes().count(b"\n")
        self.compare(
            "kdd as JSON lines, River",
            lambda: self.ours(path, count),
            lambda: self.theirs(count, "benchmarks.peers", "river", path, "mixed"),
        )

    def kafka(self) -> None:
        with Broker() as broker:
            producer = KafkaProducer(
                bootstrap_servers=broker.address, batch_size=1 << 18, linger_ms=50
            )
            with self.jsonl.open("rb") as file:
                for line in file:
                    producer.send("records", line.rstrip())
            producer.close()
            poll = ["benchmarks.peers", "poll", broker.address, "records", self.count]
            rounds = [
                [
                    self.theirs(self.count, *poll),
                    *(self.from_kafka(broker.address, c) for c in CLIENTS),
                ]
                for _ in range(self.repeats)
            ]
        for index, client in enumerate(CLIENTS, start=1):
            work = f"Kafka through {client}, a bare kafka-python poll loop"
            report(work, [(rates[index], rates[0]) for rates in rounds])

    def from_kafka(self, servers: str, client: str) -> float:
        port = free_port()

        def caught_up() -> bool:
            time.sleep(0.5)  # each look costs the daemon a little
            return json.loads(http(port, "/v1/status")[1] or "{}").get("records") == self.count

        flags = ["--kafka", servers, "--topic", "records", "--group", f"g{port}", "--listen", port]
        flags += ["--from-beginning", "--flush-after", 1, "--kafka-client", client, *self.state()]
        cost = measure(*RUN, *flags, stop_after=lambda: wait_for(caught_up, 600))
        return self.count / cost.cpu_seconds

    def calls(self) -> None:
        def rates(who: str) -> list[float]:
            cost = measure("benchmarks.peers", "calls", self.jsonl, who, self.count)
            return list(map(float, cost.output.split()))

        runs = [(rates("streamdp"), rates("river")) for _ in range(self.repeats)]
        for i, work in enumerate(["learn_one, River", "predict_proba_one, River"]):
            report(work, [(ours[i], theirs[i]) for ours, theirs in runs])

    def memory(self) -> None:
        data = self.jsonl.read_bytes()
        for times in 1, 10:

            def feed(pipe: IO[bytes], times: int = times) -> None:
                pipe.writelines([data] * times)

            cost = measure(*RUN, *self.state(), "--listen", 0, feed=feed)
            print(f"Peak memory at {self.count * times:,} records: {cost.megabytes:.0f} MB")
        helps = [measure("streamdp", "--help").cpu_seconds for _ in range(5)]
        print(f"streamdp --help: {median(helps):.2f} s")


def report(work: str, pairs: list[tuple[float, float]]) -> None:
    ours, theirs = (f"{median(rates):,.0f}" for rates in zip(*pairs, strict=True))
    print_row(work, ours, theirs, f"{median(a / b for a, b in pairs):.2f}×")


@click.command(help=__doc__)
@click.option("--records", default=1_000_000)
@click.option("--repeats", default=3, help="The median is printed.")
@click.option("--kdd", type=click.Path(exists=True, path_type=Path), help="kdd.train.csv")
@click.option("--only", type=click.Choice(PARTS), multiple=True)
def main(records: int, repeats: int, kdd: Path | None, only: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(Path(name), records, repeats)
        write_forms(bench.folder, records)
        print_head("Work, and the peer", "streamdp", "Peer", "Ratio")
        for part in only or PARTS:
            if part != "kdd":
                getattr(bench, part)()
            elif kdd:
                bench.kdd(kdd)


if __name__ == "__main__":
    main()
