import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from streamdp.formats.base import Rejection, Rows
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.layout import Layout
from streamdp.settings import InputSettings
from streamdp.sources.base import Chunk
from streamdp.sources.columns import Wanted
from streamdp.sources.file import FileSource
from streamdp.sources.ledger import Ledger

LAYOUT = Layout((RawField("age"), HashedField("city", 8)), label="y", list_unknown=True)
ODD_TEXTS = [
    *["", " ", "NA", " ?", "nan", "-NaN", "null", "true", "Yes", "x", "é", "inf", "-Infinity"],
    *["0", "1", "1.0", " 1 ", "-0", "01", "+1", ".5", "5.", "1e3", "1e999", "1_0", "9" * 25],
    *["1,5", "1,234", "1.234", "1;2", "15%", "\\", "\\u0031", "[1]", "\t", "\r", "\ufeff1", "_"],
    *["0," + "5" * 70, " " * 70 + "12:30", "$1,234", "2.545 €", "5 kg", "007", "a b c d", "a|b"],
    *["2024-03-15", "1/2/2024", "13/2/2024 10:00", "2024-02-30", "9999-12-31", "x\x1f"],
]


def slots(rows: Rows) -> list[Any]:
    """Everything about each slot, in a form that compares: None stands for NaN."""
    return [
        (
            [None if math.isnan(cell) else cell for cell in cells],
            label,
            rows.rejections.get(slot),
            rows.unknown and rows.unknown[slot],
            rows.people and rows.people[slot],
        )
        for slot, (cells, label) in enumerate(
            zip(rows.cells.tolist(), rows.labels.tolist(), strict=True)
        )
    ]


def outcomes(rows: Rows) -> list[list[float | None] | Rejection]:
    """For each slot, its rejection, or else its cells followed by its label."""
    return [rejection or [*cells, label] for cells, label, rejection, _, _ in slots(rows)]


def drain(source: FileSource) -> list[Chunk]:
    chunks = []
    while not source.ended:
        chunks += source.poll(1)
    source.close()
    return chunks


def open_file(
    folder: Path,
    content: bytes,
    *,
    name: str = "input",
    expected: Collection[str] = ("y", "age", "city"),
    **settings: Any,
) -> FileSource:
    path = folder / name
    path.write_bytes(content)
    source = FileSource(
        [str(path)], InputSettings(**{"label": "y"} | settings), Wanted(tuple(expected))
    )
    source.start(Ledger(), None)
    return source


def read_file(folder: Path, content: bytes, layout: Layout = LAYOUT, **options: Any) -> list[Any]:
    source = open_file(folder, content, **options)
    payloads = [payload for chunk in drain(source) for payload in chunk.payloads]
    decoder = source.decoder()
    assert decoder is not None
    return outcomes(decoder.decode(payloads, layout))


def items_by_slot(rows, index):
    counts = np.nan_to_num(rows.cells[:, index]).astype(int)
    assert counts.sum() == len(rows.items[index])
    return [part.tolist() for part in np.split(rows.items[index], counts.cumsum()[:-1])]
