"""Regular customers and a concept that changes each month, on a simulated clock.

Each month every customer comes so many times, in random order, and the true weights are drawn
again. At the month's end the model is scored on new records of that month's concept.
"""

from collections.abc import Iterator

import click
import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.streams import Record, print_head, print_row
from streamdp import Model
from streamdp.clock import ManualClock
from streamdp.config import make_settings
from streamdp.formats.mappings import MappingDecoder
from streamdp.lab.training import Trainer

FIELDS, DAYS, DAY, TESTED = 10, 30, 86_400, 3000
NAMES = [f"x{i}" for i in range(FIELDS)]


def records_of(truth: np.ndarray, people: np.ndarray, rng: np.random.Generator) -> list[Record]:
    rows = rng.standard_normal((len(people), FIELDS))
    labels = rows @ truth + rng.logistic(size=len(rows)) > 0
    return [
        dict(zip(NAMES, row, strict=True), label=label, customer=person)
        for row, label, person in zip(rows.tolist(), labels.tolist(), people.tolist(), strict=True)
    ]


def monthly_scores(
    run: int, customers: int, visits: int, months: int, **privacy: object
) -> Iterator[tuple[float, float, float]]:
    """For each month: the model's AUC, that of the true weights, and the lifetime ε."""
    settings = make_settings(epsilon=1, delta=1e-6, label="label", person="customer", **privacy)
    rng, clock = np.random.default_rng(run), ManualClock()
    trainer = Trainer(settings, MappingDecoder(), clock)
    for _ in range(months):
        truth = rng.standard_normal(FIELDS)
        for people in np.array_split(rng.permutation(customers * visits) % customers, DAYS):
            trainer.feed(records_of(truth, people, rng))
            clock.sleep(DAY)
        trainer.finish()
        document = trainer.learner.document()
        model, tests = Model(document), records_of(truth, np.zeros(TESTED), rng)
        labels = [record["label"] for record in tests]
        yield (
            roc_auc_score(labels, [model.predict_proba_one(record)["1"] for record in tests]),
            roc_auc_score(labels, [[record[name] for name in NAMES] @ truth for record in tests]),
            document.privacy.lifetime_epsilon or document.privacy.epsilon,
        )


@click.command(help=__doc__)
@click.option("--customers", default=20_000)
@click.option("--visits", default=3, help="Of each customer in a month.")
@click.option("--cap", default=2)
@click.option("--months", default=12)
@click.option("--runs", default=5)
def main(customers: int, visits: int, cap: int, months: int, runs: int) -> None:
    renewed, for_life = (
        np.array(
            [
                list(monthly_scores(run, customers, visits, months, max_per_person=cap, per=per))
                for run in range(runs)
            ]
        )
        for per in (f"{DAYS}d", None)
    )
    print_head("Month", "True weights", "`--per 30d`", "Its lifetime ε", "A cap for life")
    for month in range(months):
        (ours, best, epsilon), theirs = renewed[:, month].T, for_life[:, month, 0]
        shown = [f"{each.mean():.3f} ± {each.std():.3f}" for each in (ours, theirs)]
        print_row(month + 1, f"{best.mean():.3f}", shown[0], f"{epsilon[0]:.2f}", shown[1])


if __name__ == "__main__":
    main()
