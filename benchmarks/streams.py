"""Reads and writes the streams that the benchmarks use."""

import csv
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def read_records(path: Path) -> Iterator[Record]:
    """JSON lines, or a CSV file's rows with numbers as numbers."""
    with path.open(newline="") as file:
        if path.suffix == ".jsonl":
            yield from map(json.loads, file)
            return
        for row in csv.DictReader(file):
            yield {name: _typed(text) for name, text in row.items()}


def read_labels(path: Path) -> list[Any]:
    """Quicker than `read_records`, since no other cell is converted."""
    if path.suffix == ".jsonl":
        return [record["label"] for record in read_records(path)]
    with path.open(newline="") as file:
        rows = csv.reader(file)
        place = next(rows).index("label")
        return [_typed(row[place]) for row in rows if row]


def _typed(text: str) -> Any:
    for kind in int, float:
        try:
            return kind(text)
        except ValueError:
            pass
    return text


def write_jsonl(path: Path, records: Iterable[Record]) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path


def write_csv(path: Path, records: list[Record]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
    return path


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*titles: str) -> None:
    print_row(*titles)
    print("|" + "---|" * len(titles))
