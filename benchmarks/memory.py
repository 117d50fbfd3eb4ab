"""Compares the memory that `streamdp check` estimates with the peak of a run.

python -m benchmarks.memory [--only WORD]
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.growth import categories, flags_for, numbers, texts, times, write
from benchmarks.processes import measure
from benchmarks.streams import print_head, print_row

# Each makes a short run meet what a long stream would: its largest batch, or full bands of noise.
PLAIN = 1, "--batch-size", 24


def held(records: int) -> tuple[object, ...]:
    return 30, "--max-batch-size", records


SHAPES = {
    "30 numbers": (numbers(100_000, 30), held(100_000)),
    "300 categories": (categories(13_000, 300), held(13_000)),
    "1,000 numbers": (numbers(4000, 1000), held(4000)),
    "A text of 100 words": (texts(13_000, 100), held(13_000)),
    "50 texts of 10 words": (texts(4000, 10, 50), held(4000)),
    "30 numbers, 20 classes": (numbers(30_000, 30, 20), held(30_000)),
    "200 times, 200 classes": (times(2000, 200, 200), held(2000)),
    "30 numbers, 20 classes, plain steps": (numbers(3000, 30, 20), PLAIN),
    "30 categories, 200 classes, plain steps": (categories(2000, 30, 200), PLAIN),
    "390 numbers, 200 classes, plain steps": (numbers(1600, 390, 200), PLAIN),
}


def estimate(*flags: object) -> tuple[int, int]:
    """The megabytes and the weights."""
    command = [sys.executable, "-m", "streamdp", "check", "--records", "100", *map(str, flags)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    megabytes, weights = re.findall(r"([\d,]+) MB of memory for ([\d,]+) weights", log)[0]
    return int(megabytes.replace(",", "")), int(weights.replace(",", ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of a shape's title")
    only = parser.parse_args().only
    print_head("Shape", "Weights", "State folder", "Estimate, MB", "Peak, MB", "Ratio")
    for title, (job, (epsilon, *more)) in SHAPES.items():
        if only not in title:
            continue
        with tempfile.TemporaryDirectory() as folder:
            flags = [*flags_for(job, epsilon), *more, write(job, Path(folder, "input.csv"))]
            for state in [], ["--state", Path(folder, "state")]:
                said, weights = estimate(*flags, *state)
                peak = measure("streamdp", "run", *flags, *state).megabytes
                start = ("", "", "Yes") if state else (title, f"{weights:,}", "No")
                print_row(*start, f"{said:,}", f"{peak:,.0f}", f"{said / peak:.2f}")


if __name__ == "__main__":
    main()
