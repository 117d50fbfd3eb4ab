"""`streamdp plan` beside runs: the records until the AUC has made 9/10 of its way to the best."""

import click
import numpy as np

from benchmarks.streams import print_head, print_row
from streamdp.config import make_settings
from streamdp.lab.forecast import forecast
from tests.harness import Run
from tests.synthetic import auc, auc_of, fading

# ε, δ and the number of fields.
CASES = [(1, 1e-6, 3), (1, 1e-6, 10), (1, 1e-6, 40), (0.3, 1e-6, 10), (4, 1e-6, 10), (1, 0, 10)]
SHARES = 0.5, 0.1, 0.02, 0.005
TESTED = 600  # records of each class
LOOKS_PER_DOUBLING, FEWEST = 2, 250


def records_needed(epsilon: float, delta: float, fields: int, positives: float, seed: int) -> int:
    records, logits = fading(round(TESTED / positives), fields, positives, seed=seed)
    by_class = ([i for i, r in enumerate(records) if r["y"] == y][:TESTED] for y in (0, 1))
    chosen = np.concatenate(list(by_class))
    test = [records[i] for i in chosen]
    goal = 0.5 + 0.9 * (auc(logits[chosen], test) - 0.5)

    # Each length is a run of its own, since a flush at each look would keep the batches small.
    stream, count = [], FEWEST
    while True:
        stream += fading(count - len(stream), fields, positives, seed=[seed, count])[0]
        run = Run(header=list(test[0]), epsilon=epsilon, delta=delta, seed=None)
        if auc_of(run.live(stream).flush().model, test) >= goal:
            return count
        count = round(count * 2 ** (1 / LOOKS_PER_DOUBLING))


@click.command(help=__doc__)
@click.option("--runs", default=5)
def main(runs: int) -> None:
    print_head("ε", "δ", "Fields", *(f"{100 * share:g}% positive" for share in SHARES))
    for epsilon, delta, fields in CASES:
        settings, cells = make_settings(epsilon=epsilon, delta=delta), []
        for share in SHARES:
            facts = forecast(settings, fields, None, share)
            said = facts["records_to_useful_model"]
            needed = [records_needed(epsilon, delta, fields, share, run) for run in range(runs)]
            cells.append(f"{said:,} / {np.median(needed):,.0f}")
        print_row(f"{epsilon:g}", f"{delta:g}", fields, *cells)


if __name__ == "__main__":
    main()
