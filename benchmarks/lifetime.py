"""What a long life does to a model: restarts, and floods of rejected records.

FOLDER is as for benchmarks.accuracy.
"""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from subprocess import run

import click
import numpy as np

from benchmarks.accuracy import DELTA, Stream, chances_of
from benchmarks.streams import print_head, print_row
from streamdp import Model

RESTARTS, FLOOD = 20, 195_000


def by_runs(stream: Stream, header: str, parts: Iterable[list[str]]) -> float:
    """Each part is appended to one state by a process of its own."""
    with tempfile.TemporaryDirectory() as state:
        flags = ["--epsilon", 1, "--delta", DELTA, "--label", "label", "--state", state]
        flags += ["--classes", ",".join(map(str, stream.classes))]
        for number, lines in enumerate(parts):
            command = [sys.executable, "-m", "streamdp", "run", *flags, "--append", number]
            text = "\n".join([header, *lines, ""]).encode()
            run(list(map(str, command)), input=text, capture_output=True, check=True)
        model = Model.load(Path(state, "model.json"))
    return stream.score(chances_of(model))[0]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--stream", "name", default="adult", help="The one to restart and to flood.")
@click.option("--runs", default=5)
def main(folder: Path, name: str, runs: int) -> None:
    def report(case: str, scores: list[float]) -> None:
        print_row(case, f"{np.mean(scores):.4f} ± {np.std(scores):.4f}")

    stream = Stream(folder / f"{name}.train.csv", folder)
    header, *lines = stream.train.read_text().splitlines()
    flood, length = ["rejected"] * FLOOD, -(-len(lines) // RESTARTS)
    cases = {
        f"as {RESTARTS} runs": [lines[i : i + length] for i in range(0, len(lines), length)],
        f"after {FLOOD:,} rejected rows": [flood + lines],
        f"before {FLOOD:,} rejected rows": [lines + flood],
    }
    print_head("Case", "AUC")
    for case, parts in cases.items():
        report(f"{name} {case}", [by_runs(stream, header, parts) for _ in range(runs)])


if __name__ == "__main__":
    main()
