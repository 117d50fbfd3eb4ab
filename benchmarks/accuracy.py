"""streamdp beside non-private River, on a folder of NAME.train.csv and NAME.test.csv files.

They may also be .jsonl. The label is `label`. Nothing else is declared but the classes, unless a
NAME.toml with settings lies beside the stream. River's Phishing is always there, as `phishing`.
"""

import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
from river import compose, datasets, linear_model, preprocessing
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.streams import Record, print_head, print_row, read_records, write_csv, write_jsonl
from streamdp import DPClassifier, Model

DELTA = 1e-6
SHORT_STREAM, SHORT_RUNS = 2000, 30


class Stream:
    def __init__(self, train: Path, scratch: Path) -> None:
        self.name, self.train, self._scratch = train.name.split(".")[0], train, scratch
        self.test = list(read_records(train.with_name(f"{self.name}.test{train.suffix}")))
        self.labels = [record.pop("label") for record in self.test]
        self.classes = sorted(set(self.labels))
        self.config = train.with_name(f"{self.name}.toml")
        with train.open("rb") as file:
            self.length = sum(1 for _ in file) - 1

    def trained(self, epsilon: float, form: str) -> Model:
        path = self.train if form == "csv" else self._scratch / f"{self.name}.jsonl"
        if not path.exists():
            write_jsonl(path, read_records(self.train))
        flags = ["--epsilon", epsilon, "--delta", DELTA, "--label", "label", path]
        flags += ["--classes", ",".join(map(str, self.classes))]
        flags += ["--config", self.config] if self.config.exists() else []
        command = [sys.executable, "-m", "streamdp", "run", *map(str, flags)]
        return Model.from_json(subprocess.run(command, capture_output=True, check=True).stdout)

    def by_dicts(self, epsilon: float) -> Callable[[Record], Any]:
        declared = tomllib.loads(self.config.read_text()) if self.config.exists() else {}
        features = declared.get("features")
        return self._taught(DPClassifier(epsilon, DELTA, classes=self.classes, features=features))

    def by_river(self) -> Callable[[Record], Any]:
        numbers = compose.SelectType(int, float) | preprocessing.StandardScaler()
        categories = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
        binary = len(self.classes) == 2
        linear = linear_model.LogisticRegression() if binary else linear_model.SoftmaxRegression()
        return self._taught((numbers + categories) | linear)

    def _taught(self, model: Any) -> Callable[[Record], Any]:
        for record in read_records(self.train):
            label = record.pop("label")
            model.learn_one(record, label)
        return lambda x: list(map(model.predict_proba_one(x).get, self.classes))

    def score(self, predict: Callable[[Record], Any]) -> list[float]:
        """AUC (with two classes), accuracy, log loss, and the mean probability over the rate."""
        chances = np.array([predict(x) for x in self.test])
        truth = np.searchsorted(self.classes, self.labels)
        auc = roc_auc_score(truth, chances[:, 1]) if len(self.classes) == 2 else np.nan
        ratio = chances[:, 1].mean() / truth.mean() if len(self.classes) == 2 else np.nan
        return [auc, np.mean(chances.argmax(axis=1) == truth), log_loss(truth, chances), ratio]

    def private_scores(self, epsilon: float, form: str, runs: int) -> Any:
        def train() -> Callable[[Record], Any]:
            if form == "dicts":
                return self.by_dicts(epsilon)
            return chances_of(self.trained(epsilon, form))

        count = max(runs, SHORT_RUNS) if self.length < SHORT_STREAM else runs
        return np.array([self.score(train()) for _ in range(count)])


def chances_of(model: Model) -> Callable[[Record], Any]:
    return lambda x: list(model.predict_proba_one(x).values())


def write_phishing(folder: Path) -> Path:
    records = [x | {"label": int(y)} for x, y in datasets.Phishing()]
    write_csv(folder / "phishing.test.csv", records[1000:])
    return write_csv(folder / "phishing.train.csv", records[:1000])


def draw(path: Path, results: dict[str, dict[str, Any]]) -> None:
    from matplotlib.figure import Figure

    rows = -(-len(results) // 4)
    figure = Figure(figsize=(11, 2.6 * rows), layout="constrained")
    for place, (name, result) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, 4, place)
        # Accuracy, where there is no AUC or it is too near 1 to tell anything.
        column = 0 if result["river"][0] < 0.99 else 1
        scores = [runs[:, column] for runs in result["private"].values()]
        means, spreads = [s.mean() for s in scores], [s.std() for s in scores]
        axes.errorbar(list(result["private"]), means, spreads, marker="o", label="streamdp")
        axes.axhline(result["river"][column], color="grey", ls="--", label="River, not private")
        axes.set(title=name, xscale="log", xlabel="ε", ylabel=["AUC", "accuracy"][column])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=80)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", multiple=True, help="A stream's name. May be repeated.")
@click.option("--epsilon", "epsilons", multiple=True, type=float, default=[1.0])
@click.option("--form", type=click.Choice(["csv", "jsonl", "dicts"]), default="csv")
@click.option("--runs", default=5, help=f"Short streams get at least {SHORT_RUNS}.")
@click.option("--river/--no-river", default=True)
@click.option("--plot", type=click.Path(path_type=Path), help="Draw accuracy against ε here.")
def main(
    folder: Path,
    only: tuple[str, ...],
    epsilons: tuple[float, ...],
    form: str,
    runs: int,
    river: bool,
    plot: Path | None,
) -> None:
    def cell(values: Any, digits: int = 3) -> str:
        spread = f" ± {np.std(values):.{digits}f}" if np.ndim(values) else ""
        return "" if np.isnan(values).any() else f"{np.mean(values):.{digits}f}{spread}"

    measures = ["AUC", "accuracy", "log loss", "mean probability / rate"]
    print_head("Stream", "ε", *measures, *(f"River {name}" for name in measures))
    results = {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for train in [*sorted(folder.glob("*.train.*")), write_phishing(scratch)]:
            if only and train.name.split(".")[0] not in only:
                continue
            stream = Stream(train, scratch)
            peer = stream.score(stream.by_river()) if river else [np.nan] * 4
            private = {}
            for epsilon in epsilons:
                private[epsilon] = stream.private_scores(epsilon, form, runs)
                auc, accuracy, loss, ratio = private[epsilon].T
                ours = cell(auc, 4), cell(accuracy, 4), cell(loss.mean()), cell(ratio, 2)
                print_row(stream.name, f"{epsilon:g}", *ours, *map(cell, peer))
            results[stream.name] = {"river": peer, "private": private}
    if plot:
        draw(plot, results)


if __name__ == "__main__":
    main()
