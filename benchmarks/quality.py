"""The AUC that a model publishes of itself, beside its AUC on a test set.

FOLDER is as for benchmarks.accuracy.
"""

import json
from pathlib import Path

import click
import numpy as np

from benchmarks.accuracy import Stream, chances_of
from benchmarks.streams import print_head, print_row


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--only", multiple=True, default=["adult", "default", "loans", "sms"], help="A stream."
)
@click.option("--runs", default=20)
def main(folder: Path, only: tuple[str, ...], runs: int) -> None:
    print_head("Stream", "Test", "Published", "Stated deviation", "Within 0.02", "Within 3 of them")
    for name in only:
        stream, results = Stream(next(folder.glob(f"{name}.train.*")), folder), []
        for _ in range(runs):
            model = stream.trained(1, "csv")
            auc = json.loads(model.to_json())["quality"]["auc"]
            results.append([stream.score(chances_of(model))[0], auc["value"], auc["std"]])
        test, published, stated = np.reshape(results, (-1, 3)).T
        near = [f"{np.sum(abs(published - test) <= bar)} of {runs}" for bar in (0.02, 3 * stated)]
        means = [f"{each.mean():.3f} ± {each.std():.3f}" for each in (test, published)]
        print_row(name, *means, f"{stated.mean():.3f}", *near)


if __name__ == "__main__":
    main()
