"""streamdp beside its peers, on a folder of NAME.train.csv and NAME.test.csv files.

They may also be .jsonl. The label is `label`. Nothing else is declared but the classes, unless a
NAME.toml with settings lies beside the stream. River's Phishing is always there, as `phishing`.

A NAME.ordered.csv holds records in their order of time, and each is scored first and learned
afterwards. Its name for --only is NAME.ordered.
"""

import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import msgspec
import numpy as np
from river import datasets
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.accuracy_columns import read_columns
from benchmarks.accuracy_peers import Array, Task, by_dp_ebm, by_lightgbm, by_river
from benchmarks.streams import (
    print_head,
    print_row,
    read_labels,
    read_records,
    write_csv,
    write_jsonl,
)
from streamdp import DPClassifier, Model

DELTA = 1e-6
SHORT_STREAM, SHORT_RUNS = 2000, 30
MEASURES = "AUC", "Accuracy", "Log loss", "Mean probability / rate"
PRIVATE_PEER = "DP-EBM"
OPEN_PEERS = {"River": by_river, "LightGBM": by_lightgbm}
PEERS = PRIVATE_PEER, *OPEN_PEERS

# For each record of a file, the probability of each class.
Predictor = Callable[[Path], Array]


class Stream:
    """Learned from a training file, and scored on a test file."""

    def __init__(self, train: Path, scratch: Path) -> None:
        self.name, self.train, self._scratch = train.name.split(".")[0], train, scratch
        self.test = train.with_name(train.name.replace(".train.", ".test."))
        self.config = train.with_name(f"{self.name}.toml")
        labels = {path: read_labels(path) for path in (self.train, self.test)}
        classes, self._truth = np.unique(np.concatenate([*labels.values()]), return_inverse=True)
        self.classes = classes.tolist()
        self.length = len(labels[self.train])
        self._files, self._first_scored = list(labels), len(self._truth) - len(labels[self.test])

    @property
    def title(self) -> str:
        return self.name

    @property
    def sizes(self) -> str:
        return f"{self.length:,} / {len(self._truth) - self.length:,}"

    def trained(self, epsilon: float, form: str) -> Model:
        path = self.train
        if form == "jsonl" and path.suffix != ".jsonl":
            path = self._scratch / f"{self.name}.jsonl"
            if not path.exists():
                write_jsonl(path, read_records(self.train))
        flags = ["--epsilon", epsilon, "--delta", DELTA, "--label", "label", path]
        flags += ["--classes", ",".join(map(str, self.classes))]
        flags += ["--config", self.config] if self.config.exists() else []
        return Model.from_json(streamdp("run", *flags))

    def score(self, predict: Predictor) -> list[float]:
        return self._measures(predict(self.test))

    def private_scores(self, epsilon: float, form: str, runs: int) -> Array:
        """A row of MEASURES for each run of streamdp."""
        return self._repeated(lambda: self._private_chances(epsilon, form), runs)

    def dp_ebm_scores(self, epsilon: float, runs: int) -> Array:
        return self._repeated(lambda: by_dp_ebm(self._task, epsilon, DELTA), runs)

    def open_scores(self, peer: Callable[[Task], Array]) -> Array:
        """One row, since these peers add no noise."""
        return np.array([self._measures(peer(self._task))])

    def _private_chances(self, epsilon: float, form: str) -> Array:
        if form != "dicts":
            return chances_of(self.trained(epsilon, form))(self.test)
        model = self._classifier(epsilon)
        for record in read_records(self.train):
            label = record.pop("label")
            model.learn_one(record, label)
        model.flush()
        return chances_of(model.to_model())(self.test)

    def _classifier(self, epsilon: float) -> DPClassifier:
        declared = tomllib.loads(self.config.read_text()) if self.config.exists() else {}
        return DPClassifier(epsilon, DELTA, classes=self.classes, features=declared.get("features"))

    @cached_property
    def _task(self) -> Task:
        return Task(read_columns(self._files), self._truth, self._first_scored)

    def _repeated(self, chances: Callable[[], Array], runs: int) -> Array:
        count = max(runs, SHORT_RUNS) if self.length < SHORT_STREAM else runs
        return np.array([self._measures(chances()) for _ in range(count)])

    def _measures(self, chances: Array) -> list[float]:
        """The MEASURES. The first and the last are NaN with more than two classes."""
        truth, binary = self._truth[self._first_scored :], len(self.classes) == 2
        return [
            roc_auc_score(truth, chances[:, 1]) if binary else np.nan,
            np.mean(chances.argmax(axis=1) == truth),
            log_loss(truth, chances, labels=range(len(self.classes))),
            chances[:, 1].mean() / truth.mean() if binary else np.nan,
        ]


class OrderedStream(Stream):
    """One file is both the training set and the test set. streamdp always gets it as dicts."""

    @property
    def title(self) -> str:
        return f"{self.name} in time order"

    @property
    def sizes(self) -> str:
        return f"{self.length:,}"

    def _private_chances(self, epsilon: float, form: str) -> Array:
        model, chances = self._classifier(epsilon), []
        for record in read_records(self.train):
            label = record.pop("label")
            chances.append(list(map(model.predict_proba_one(record).get, self.classes)))
            model.learn_one(record, label)
        return np.array(chances)


def streamdp(*arguments: object) -> bytes:
    command = [sys.executable, "-m", "streamdp", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True).stdout


def chances_of(model: Model) -> Predictor:
    def predict(path: Path) -> Array:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as document:
            document.write(model.to_json())
            document.flush()
            lines = streamdp("predict", "--model", document.name, path)
        answers = msgspec.json.Decoder().decode_lines(lines)
        if refused := [answer["error"] for answer in answers if "error" in answer]:
            raise click.ClickException(f"cannot score a record of {path}: {refused[0]}")
        return np.array([list(answer["probabilities"].values()) for answer in answers])

    return predict


def write_phishing(folder: Path) -> Path:
    records = [x | {"label": int(y)} for x, y in datasets.Phishing()]
    write_csv(folder / "phishing.test.csv", records[1000:])
    return write_csv(folder / "phishing.train.csv", records[:1000])


def find_streams(folder: Path, scratch: Path, only: Collection[str]) -> Iterator[Stream]:
    split = [*sorted(folder.glob("*.train.*")), write_phishing(scratch)]
    paths = {p.stem.removesuffix(".train"): p for p in split + sorted(folder.glob("*.ordered.*"))}
    if unknown := set(only) - set(paths):
        raise click.UsageError(f"no stream {min(unknown)}: there are {', '.join(paths)}")
    chosen = [path for name, path in paths.items() if name in only or not only]
    return ((Stream if path in split else OrderedStream)(path, scratch) for path in chosen)


def cell(scores: Array | None, measure: int) -> str:
    if scores is None:
        return ""
    values = scores[:, measure]
    spread = f" ({values.min():.3f} to {values.max():.3f})" if len(values) > 1 else ""
    return f"{values.mean():.3f}{spread}"


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", multiple=True, help="A stream's name. May be repeated.")
@click.option("--epsilon", "epsilons", multiple=True, type=float, default=[1.0])
@click.option("--form", type=click.Choice(["csv", "jsonl", "dicts"]), default="csv")
@click.option("--runs", default=5, help=f"Of streamdp. Short streams get at least {SHORT_RUNS}.")
@click.option("--peer-runs", default=3, help=f"Of {PRIVATE_PEER}, likewise.")
@click.option(
    "--peer",
    "peers",
    multiple=True,
    type=click.Choice(PEERS, case_sensitive=False),
    default=PEERS,
    help="May be repeated. Default: all.",
)
@click.option("--no-peers", is_flag=True, help="Measure streamdp alone.")
@click.option("--all-measures", is_flag=True, help=f"A row for each of: {', '.join(MEASURES)}.")
@click.option("--plot", type=click.Path(path_type=Path), help="Draw the scores against ε here.")
def main(
    folder: Path,
    only: tuple[str, ...],
    epsilons: tuple[float, ...],
    form: str,
    runs: int,
    peer_runs: int,
    peers: tuple[str, ...],
    no_peers: bool,
    all_measures: bool,
    plot: Path | None,
) -> None:
    def report(stream: Stream, epsilon: float, scores: dict[str, Array]) -> None:
        title = stream.title if len(epsilons) == 1 else f"{stream.title}, ε = {epsilon:g}"
        defined = np.flatnonzero(~np.isnan(scores["streamdp"][0]))
        for measure in defined if all_measures else defined[:1]:
            cells = (cell(scores.get(learner), measure) for learner in learners)
            print_row(title, stream.sizes, MEASURES[measure], *cells)

    learners = ["streamdp", *(peer for peer in PEERS if peer in peers and not no_peers)]
    results: dict[str, dict[float, Any]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        streams = find_streams(folder, Path(scratch), only)
        print_head("Stream", "Train / test", "Measure", *learners)
        for stream in streams:
            fixed = {n: stream.open_scores(peer) for n, peer in OPEN_PEERS.items() if n in learners}
            for epsilon in epsilons:
                scores = {"streamdp": stream.private_scores(epsilon, form, runs)}
                if PRIVATE_PEER in learners and len(stream.classes) == 2:
                    scores[PRIVATE_PEER] = stream.dp_ebm_scores(epsilon, peer_runs)
                results.setdefault(stream.title, {})[epsilon] = scores | fixed
                report(stream, epsilon, scores | fixed)
    if plot:
        from benchmarks.accuracy_plot import draw

        draw(plot, results)


if __name__ == "__main__":
    main()
