"""How time and memory grow with ten times the fields, classes, words or names.

python -m benchmarks.growth [--only WORD] [--records N] [--epsilon E]
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.processes import measure
from benchmarks.streams import Record, print_head, print_row, write_csv, write_jsonl

VOCABULARY = 20_000


class Job(NamedTuple):
    records: Iterator[Record]
    classes: int = 2


def numbers(records: int, fields: int, classes: int = 2) -> Job:
    def each() -> Iterator[Record]:
        random, names = np.random.default_rng(0), [f"x{i}" for i in range(fields)]
        for _ in range(records):
            values = random.normal(size=fields).round(3)
            label = int((values[0] + values[1] + 10) * classes / 4) % classes
            yield dict(zip(names, values.tolist(), strict=True), y=label)

    return Job(each(), classes)


def categories(records: int, fields: int, classes: int = 2) -> Job:
    def each() -> Iterator[Record]:
        random, names = np.random.default_rng(0), [f"x{i}" for i in range(fields)]
        words = np.array(["red", "green", "blue", "black", "white"])
        for _ in range(records):
            picks = random.integers(len(words), size=fields)
            label = int(picks[0] * classes + random.integers(classes)) // len(words)
            yield dict(zip(names, words[picks].tolist(), strict=True), y=label)

    return Job(each(), classes)


def texts(records: int, words: int, fields: int = 1) -> Job:
    random = np.random.default_rng(0)
    letters = random.choice(list("abcdefghijklmnop"), (VOCABULARY, 6))
    vocabulary = np.array(list(map("".join, letters)))
    return Job(
        record | {f"note{i}": " ".join(random.choice(vocabulary, words)) for i in range(fields)}
        for record in numbers(records, 3).records
    )


def times(records: int, fields: int, classes: int = 2) -> Job:
    def each() -> Iterator[Record]:
        random, names = np.random.default_rng(0), [f"t{i}" for i in range(fields)]
        for number in range(records):
            seconds = random.integers(1_500_000_000, 1_700_000_000, fields).tolist()
            yield dict(zip(names, seconds, strict=True), y=number % classes)

    return Job(each(), classes)


def fresh_names(records: int, names: int) -> Job:
    return Job(
        record | {f"key {number} {i}": 1 for i in range(names)}
        for number, record in enumerate(numbers(records, 3).records)
    )


class Series(NamedTuple):
    title: str
    sizes: tuple[int, ...]
    job: Callable[[int, int], Job]
    suffix: str = ".jsonl"
    length: int = 1  # a multiple of --records


SERIES = [
    Series("Numbers, CSV", (30, 300, 3000), numbers, ".csv"),
    Series("Numbers, JSON lines", (30, 300, 3000), numbers),
    Series("Categories, CSV", (30, 300, 3000), categories, ".csv"),
    Series("Categories, JSON lines", (30, 300, 3000), categories),
    Series("Classes, with 30 numbers", (2, 20, 200), lambda n, k: numbers(n, 30, k)),
    Series("Words in a text", (10, 100, 1000), texts),
    Series("Fresh names in each record", (5, 50, 500), fresh_names, length=2),
]


def write(job: Job, path: Path) -> Path:
    if path.suffix == ".csv":
        return write_csv(path, list(job.records))
    return write_jsonl(path, job.records)


def flags_for(job: Job, epsilon: float) -> list[object]:
    return [
        "--epsilon",
        epsilon,
        "--label",
        "y",
        "--classes",
        ",".join(map(str, range(job.classes))),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of a series' title")
    parser.add_argument("--records", type=int, default=5000)
    parser.add_argument("--epsilon", type=float, default=1.0)
    options = parser.parse_args()
    print_head("Series", "Size", "Weights", "CPU-seconds", "Growth", "Peak MB", "Growth")
    with tempfile.TemporaryDirectory() as folder:
        for series in (each for each in SERIES if options.only in each.title):
            before = None
            for size in series.sizes:
                job = series.job(options.records * series.length, size)
                path = write(job, Path(folder, "input").with_suffix(series.suffix))
                cost = measure("streamdp", "run", *flags_for(job, options.epsilon), path)
                seconds, megabytes, model = cost
                print_row(
                    "" if before else series.title,
                    f"{size:,}",
                    f"{np.size(json.loads(model)['weights']):,}",
                    f"{seconds:.1f}",
                    f"× {seconds / before.cpu_seconds:.1f}" if before else "",
                    f"{megabytes:.0f}",
                    f"× {megabytes / before.megabytes:.1f}" if before else "",
                )
                before = cost


if __name__ == "__main__":
    main()
