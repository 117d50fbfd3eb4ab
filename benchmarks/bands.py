"""How often the band of `streamdp explain` holds the true curve, on made-up streams."""

import warnings
from collections import Counter

import click
import numpy as np

from benchmarks.streams import print_head, print_row
from streamdp.explain.effects import BAND
from streamdp.sources.flow import Flow
from tests.explain.models import explained, parts_of
from tests.harness import Run
from tests.synthetic import labelled, words

# Records, what is added to each logit, and settings.
STREAMS = {
    "6,000 records": (6000, 0, {}),
    "6,000 records, ε = 8": (6000, 0, {"epsilon": 8}),
    "30,000 records": (30_000, 0, {}),
    "150,000 records": (150_000, 0, {}),
    "60,000 records, a rare label": (60_000, -4.5, {}),
}
TRUTH = {
    "age": lambda age: ((age - 50) / 20) ** 2 - 0.75,
    "amount": lambda amount: 0.7 * (np.log(amount) - 3),
    "x": lambda x: 0.8 * x,
}
_STEPS = np.linspace(-1.5, 1.5, 9)
POINTS = {"age": 50 + 17 * _STEPS, "amount": np.exp(3 + _STEPS), "x": _STEPS}


def stream(count, offset, seed):
    """`idle` is useless. So is `twin`, but it has a correlation of 0.8 with `x`."""
    rng = np.random.default_rng(seed)
    x, apart, idle, size = rng.standard_normal((4, count))
    columns = {"age": rng.uniform(20, 80, count), "amount": np.exp(3 + size), "x": x, "idle": idle}
    columns |= {"twin": 0.8 * x + 0.6 * apart, "shop": words("s", rng.integers(8, size=count))}
    return labelled(columns, offset + sum(f(columns[name]) for name, f in TRUTH.items()), rng)


def measure(count, offset, settings, flow, runs):
    heights, found = [], Counter()
    for seed in range(201, 201 + runs):
        records = stream(count, offset, seed)
        run = Run(header=list(records[0]), **{"delta": 1e-6, "seed": seed} | settings)
        parts = parts_of(explained(run.feed(records, flow=flow).flush().learner.document()))
        found.update(name for name, part in parts.items() if part.stands_out)
        curves = [(POINTS[name], parts[name].effects[0]) for name in TRUTH]
        heights.append(
            [[np.interp(x, c.points, y[0]) for y in (c.values, c.errors)] for x, c in curves]
        )
    values, errors = np.moveaxis(heights, 2, 0)
    truth = np.array([f(POINTS[name]) for name, f in TRUTH.items()])
    held = (np.abs(values - truth) < BAND * errors).mean()
    real, useless = sum(found[name] for name in TRUTH), found["idle"] + found["shop"]
    counts = f"{real} of {3 * runs}", f"{useless} of {2 * runs}", f"{found['twin']} of {runs}"
    return [f"{held:.0%}", f"±{BAND * errors.mean():.2f}", *counts]


@click.command(help=__doc__)
@click.option("--runs", default=20)
def main(runs: int) -> None:
    warnings.filterwarnings("ignore", "A seed")
    titles = "Real fields", "Useless fields", "A useless twin"
    print_head("Stream", "Input", "Holds the truth", "Mean band, in log-odds", *titles)
    for title, how in STREAMS.items():
        for name, flow in ("a file", Flow.BACKLOG), ("live", Flow.LIVE):
            print_row(title, name, *measure(*how, flow, runs))


if __name__ == "__main__":
    main()
