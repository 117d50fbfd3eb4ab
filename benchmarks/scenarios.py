"""Synthetic scenarios: drift, new values and fields, the local model, two budgets, many people."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import click
import numpy as np

from benchmarks.processes import measure
from streamdp import DPClassifier, Model, local_report
from tests.harness import Run, accuracy, raw
from tests.support import sphere
from tests.synthetic import auc, auc_of, purchases, shops


def summary(values: Any) -> str:
    return f"{np.mean(values):.3f} ± {np.std(values):.3f}"


def drift(runs: int) -> None:
    """10 Gaussian fields. At record 300,000 the true weights are drawn again."""
    for name, label_noise in ("noisy labels", 1 / 6), ("separable", 0.0):
        results = np.array([_drift_once(run, label_noise) for run in range(runs)])
        before, after, error = results.T
        print(f"Drift, {name}: {summary(before)} before, {summary(after)} 60,000 records later")
        print(f"  the noised accuracy before it was off by at most {error.max():.3f}")


def _drift_once(run: int, label_noise: float) -> list[float]:
    rng, names, model = np.random.default_rng(run), list(raw(10)), DPClassifier(1.0, 1e-6)

    def draw(count: int, truth: Any) -> list[dict[str, Any]]:
        rows = rng.standard_normal((count, len(names)))
        labels = rows @ truth / np.linalg.norm(truth) > label_noise * rng.logistic(size=count)
        pairs = zip(rows.tolist(), labels.tolist(), strict=True)
        return [dict(zip(names, row, strict=True), y=int(y)) for row, y in pairs]

    true, noised = [], []
    for count in 300_000, 60_000:
        truth = rng.standard_normal(len(names))
        for _ in range(count // 10_000):
            for record in draw(10_000, truth):
                model.learn_one(record, record.pop("y"))
        true.append(accuracy(model.to_model(), draw(20_000, truth)))
        quality = json.loads(model.to_model().to_json())["quality"]
        noised.append(quality["estimates"]["accuracy"]["value"])
    return [*true, abs(noised[0] - true[0])]


def values(runs: int) -> None:
    """100,000 records of one number and one useless category, scored on new values of it."""
    test, scores = shops(50_000, 5.5, 0, seed=runs, prefix="new"), []
    for run in range(runs):
        model = Run(delta=1e-6, seed=None).feed(shops(100_000, 5.5, 0, run)).flush().model
        scores.append(accuracy(model, test))
    best = np.mean([(record["x"] > 0) == record["y"] for record in test])
    print(f"New values: {summary(scores)}, where the number alone gives {best:.3f}")


FIELD_CHANGES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "A number appears": ({}, {"device": "number"}),
    "A category appears": ({}, {"device": "category"}),
    "Euros become cents": ({}, {"unit": 100}),
    "Cents become euros": ({"unit": 100}, {}),
}


def fields(runs: int) -> None:
    """The AUC that is missing to the best possible, 100,000 records after a field has changed."""
    for name, change in FIELD_CHANGES.items():
        for workers in 0, 3:
            gaps = [_change_once(*change, workers, run) for run in range(runs)]
            print(f"{name}, with {workers or 'no'} workers:", summary(gaps))


def _change_once(before: dict[str, Any], after: dict[str, Any], workers: int, run: int) -> float:
    records = purchases(100_000, 2 * run, **before)[0] + purchases(100_000, 2 * run + 1, **after)[0]
    if workers:
        learner = Run(delta=1e-6, seed=run, updates_topic="u").share_out(records, workers)
    else:
        learner = Run(delta=1e-6, seed=None).live(records).flush()
    test, logits = purchases(30_000, 1000, **after)
    return float(auc(logits, test) - auc_of(learner.model, test))


def local(runs: int) -> None:
    """200,000 reports at ε = 2, δ = 0, through a pipe. Owners reload the model now and then."""
    print("Local model:", summary([_local_once(run) for run in range(runs)]))


def _local_once(run: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        config, published = Path(name, "local.toml"), Path(name, "state", "model.json")
        config.write_text("[features]\n" + "".join(f'{x} = "raw"\n' for x in raw(5)))
        command = [sys.executable, "-m", "streamdp", "run", "--config", config, "--epsilon", "2"]
        command += ["--delta", "0", "--format", "reports", "--state", published.parent]
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(command, input=b"", check=True, **quiet)
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, **quiet) as daemon:
            for index, record in enumerate(sphere(200_000, 5, seed=run)):
                if index % 2000 == 0:
                    model = Model.load(published)
                print(local_report(record, record["y"], model, epsilon=2), file=daemon.stdin)
        return accuracy(Model.load(published), sphere(20_000, 5, seed=1000))


def budgets(runs: int) -> None:
    """20,000 points on a sphere at ε = 2, alone and interleaved with as many at ε = 0.1."""
    test = sphere(20_000, 5, seed=1000)
    options = {"topics": ["open", "strict"], "topic_epsilon": {"strict": 0.1}, "seed": None}
    for topics in ["open"], ["open", "strict"]:
        scores = []
        for run in range(4 * runs):
            learner = Run(epsilon=2, delta=1e-6, **options)
            streams = {topic: sphere(20_000, 5, 2 * run + i) for i, topic in enumerate(topics)}
            for start in range(0, 20_000, 100):
                for topic, records in streams.items():
                    learner.live(records[start : start + 100], topic)
            scores.append(accuracy(learner.flush().model, test))
        print(f"Topics {' and '.join(topics)}:", summary(scores))


def people(runs: int) -> None:
    """10 million people with one record each."""

    def feed(pipe: IO[bytes]) -> None:
        pipe.write(b"id,x,y\n")
        pipe.writelines(b"person-%d,%d,%d\n" % (i, i % 7, i % 2) for i in range(10_000_000))

    with tempfile.TemporaryDirectory() as state:
        flags = ["--epsilon", 1, "--label", "y", "--person", "id", "--max-per-person", 1]
        cost = measure("streamdp", "run", *flags, "--state", state, feed=feed)
        records, size = json.loads(cost.output)["records"], Path(state, "state.db").stat().st_size
    print(
        f"People: {records:,} in {cost.megabytes:.0f} MB of RAM and {size >> 20} MB of disk, "
        f"{records / cost.cpu_seconds:,.0f} records for each CPU-second"
    )


SCENARIOS: dict[str, Callable[[int], None]] = {
    scenario.__name__: scenario for scenario in (drift, values, fields, local, budgets, people)
}


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(list(SCENARIOS)), multiple=True)
@click.option("--runs", default=5)
def main(only: tuple[str, ...], runs: int) -> None:
    for name in only or SCENARIOS:
        SCENARIOS[name](runs)


if __name__ == "__main__":
    main()
