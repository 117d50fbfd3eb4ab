"""How far noise moves the figures of `streamdp evaluate`, and how often their intervals hold.

A stream's test set stands for the truth, and each run judges a resample of it. FOLDER is as for
benchmarks.accuracy.
"""

from pathlib import Path

import click
import numpy as np

from benchmarks.accuracy import Stream, chances_of
from benchmarks.streams import print_head, print_row, read_labels
from streamdp.evaluation.exact import exact_figures
from streamdp.evaluation.noisy import noisy_figures, release
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.plan import Plan
from tests.evaluation.samples import coverage, outcomes_of, resamples

MEASURES = {"auc": "AUC", "log_loss": "Log loss", "accuracy": "Accuracy"}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", multiple=True, default=["churn", "credit", "adult"], help="A stream.")
@click.option("--epsilon", default=1.0)
@click.option("--runs", default=1000)
def main(folder: Path, only: tuple[str, ...], epsilon: float, runs: int) -> None:
    print_head("Records", "Measure", "Value", "Error", "Exact interval", "Private interval")
    for name in only:
        stream = Stream(next(folder.glob(f"{name}.train.*")), folder)
        chances = chances_of(stream.trained(1, "csv"))(stream.test)
        labels = np.searchsorted(stream.classes, read_labels(stream.test))
        truth, exact, noisy = exact_figures(outcomes_of(chances, labels)), [], []
        for outcomes in resamples(chances, labels, len(labels), runs):
            exact.append(exact_figures(outcomes))
            noisy.append(noisy_figures(release(outcomes, Plan(epsilon, 0), Entropy())))
        for key, title in MEASURES.items():
            values, cells = [], []
            for figures in exact, noisy:
                values.append([getattr(each, key).value for each in figures])
                reach = np.diff([getattr(each, key).interval for each in figures]).mean() / 2
                cells.append(f"±{reach:.3f}, {coverage(figures, truth, key):.0%}")
            error = np.sqrt(np.mean(np.subtract(*values) ** 2))
            true = getattr(truth, key).value
            print_row(f"{name}, {len(labels):,}", title, f"{true:.3f}", f"{error:.3f}", *cells)


if __name__ == "__main__":
    main()
