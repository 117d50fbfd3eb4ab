"""Writes records as the parts that warehouses export."""

import csv
import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import jsonl, streamdp

SEEDED = ["--epsilon", 4, "--label", "y", "--seed", 1]


def visits(count, seed=0):
    draw = random.Random(seed)
    records = []
    for _ in range(count):
        age, city = round(draw.gauss(50, 15), 4), draw.choice(["Oslo", "Bern", "Rome"])
        records.append({"age": age, "city": city, "y": int(age + 20 * (city == "Oslo") > 56)})
    return records


def write(path, records):
    """In the format that the name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
        return path
    data = jsonl(records)
    if ".csv" in path.suffixes:
        writer = csv.DictWriter(text := io.StringIO(), list(records[0]))
        writer.writeheader()
        writer.writerows(records)
        data = text.getvalue().encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def write_parts(folder, records, count, suffixes=(".csv",)):
    size = len(records) // count
    return [
        write(folder / f"part-{i:04}{suffixes[i % len(suffixes)]}", records[i * size :][:size])
        for i in range(count)
    ]


def learned(model):
    return model["records"], model["encoder"], model["weights"]


def answers(folder, model, *arguments):
    (path := folder / "model.json").write_text(json.dumps(model))
    done = streamdp("predict", "--model", path, *arguments)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
