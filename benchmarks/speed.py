"""Records for each CPU-second, of whole processes side by side, with all defaults on.

STREAMS is the folder that holds payments.train.jsonl and kdd.train.csv.
Needs the vowpalwabbit package, and Java and Maven for the Kafka row.
"""

import json
import tempfile
import time
from collections.abc import Iterator
from operator import methodcaller
from pathlib import Path
from statistics import median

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
WABBIT = ["vowpalwabbit", "--quiet", "--loss_function", "logistic", "-d"]
PARTS = ("payments", "files", "kdd", "predict", "kafka", "calls", "memory")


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


def for_wabbit(event: Record) -> Record:
    """Its JSON takes no list of texts, and splits words only under `_text`."""
    sign, words = 2 * event.pop("label") - 1, event.pop("description")
    return {"_label": sign, **event, "tags": dict.fromkeys(event["tags"], True), "_text": words}


class Bench:
    def __init__(self, folder: Path, streams: Path, count: int, repeats: int) -> None:
        self.folder, self.streams, self.count, self.repeats = folder, streams, count, repeats
        self.events = streams / "payments.train.jsonl"
        self.jsonl = folder / "data.jsonl"

    def state(self) -> list[object]:
        return ["--state", tempfile.mkdtemp(dir=self.folder)]

    def ours(self, path: Path, count: int) -> float:
        cost = measure(*RUN, *self.state(), "--listen", 0, path)
        assert json.loads(cost.output)["records"] == count
        return count / cost.cpu_seconds

    def theirs(self, count: int, *command: object) -> float:
        return count / measure(*command).cpu_seconds

    def compare(self, work: str, path: Path, count: int, peer: list[object]) -> None:
        rounds = range(self.repeats)
        report(work, [(self.ours(path, count), self.theirs(count, *peer)) for _ in rounds])

    def payments(self) -> None:
        count = self.events.read_bytes().count(b"\n")
        adapted = write_jsonl(self.folder / "pay.json", map(for_wabbit, read_records(self.events)))
        river = ["benchmarks.peers", "events", self.events]
        for work, peer in [
            ("payments, River with OneHotEncoder", [*river, "encoder"]),
            ("payments, River with inline one-hot", [*river, "inline"]),
            ("payments, Vowpal Wabbit", [*WABBIT, adapted, "--json"]),
        ]:
            self.compare(work, self.events, count, peer)

    def files(self) -> None:
        folder, jsonl = self.folder, self.jsonl
        for work, path, peer in [
            ("JSON lines, River", jsonl, ["benchmarks.peers", "river", jsonl, "plain"]),
            ("JSON lines, Vowpal Wabbit", jsonl, [*WABBIT, folder / "vw.json", "--json"]),
            ("CSV, Vowpal Wabbit's text", folder / "data.csv", [*WABBIT, folder / "vw.txt"]),
        ]:
            self.compare(work, path, self.count, peer)

    def kdd(self) -> None:
        path = write_jsonl(self.folder / "kdd.jsonl", read_records(self.streams / "kdd.train.csv"))
        peer = ["benchmarks.peers", "river", path, "mixed"]
        self.compare("kdd as JSON lines, River", path, path.read_bytes().count(b"\n"), peer)

    def predict(self) -> None:
        model = self.folder / "model.json"
        for path in self.events, self.jsonl, self.folder / "data.csv":
            pairs, explained = [], []
            for _ in range(self.repeats):
                learning = measure(*RUN, path)
                model.write_bytes(learning.output)
                scoring = measure("streamdp", "predict", "--model", model, path)
                count = scoring.output.count(b'"prediction"')
                assert count == json.loads(learning.output)["records"]
                pairs.append((count / scoring.cpu_seconds, count / learning.cpu_seconds))
                reasoning = measure("streamdp", "predict", "--model", model, "--reasons", "3", path)
                explained.append((count / reasoning.cpu_seconds, count / scoring.cpu_seconds))
            report(f"predict on {path.name}, run", pairs)
            report(f"predict --reasons 3 on {path.name}, without", explained)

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
        for path in self.jsonl, self.events:
            data = path.read_bytes()
            count = data.count(b"\n")
            for times in -(-self.count // count), -(-10 * self.count // count):
                feed = methodcaller("writelines", [data] * times)
                peak = measure(*RUN, *self.state(), "--listen", 0, feed=feed).megabytes
                print(f"Peak memory at {count * times:,} records of {path.name}: {peak:.0f} MB")
        helps = [measure("streamdp", "--help").cpu_seconds for _ in range(5)]
        print(f"streamdp --help: {median(helps):.2f} s")


def report(work: str, pairs: list[tuple[float, float]]) -> None:
    ours, theirs = (f"{median(rates):,.0f}" for rates in zip(*pairs, strict=True))
    print_row(work, ours, theirs, f"{median(a / b for a, b in pairs):.2f}×")


@click.command(help=__doc__)
@click.argument("streams", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--records", default=1_000_000, help="Of 30 numbers each.")
@click.option("--repeats", default=3, help="The median is printed.")
@click.option("--only", type=click.Choice(PARTS), multiple=True)
def main(streams: Path, records: int, repeats: int, only: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(Path(name), streams, records, repeats)
        write_forms(bench.folder, records)
        print_head("Work, and the peer", "streamdp", "Peer", "Ratio")
        for part in only or PARTS:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
