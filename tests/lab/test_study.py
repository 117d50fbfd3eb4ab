import csv
import math
import sys

import numpy as np
import pytest

from streamdp.lab.datasets import sphere
from streamdp.lab.plots import draw
from streamdp.lab.study import Study, Variant
from tests.support import jsonl, streamdp
from tests.support import sphere as sphere_records

PLAIN = Variant("1/sqrt(t)", None, "none", passes=1, batch_size=20, epsilon=math.inf)


def make_study(rows=400, runs=1, delta=0.0, l2=1e-4):
    return Study(sphere(rows, 5, np.random.default_rng(0)), delta, l2, runs, seed=0)


def curve(study, **changes):
    return study.curve(PLAIN._replace(**changes), lambda _: None)


@pytest.mark.parametrize("delta", [0.0, 1e-6])
@pytest.mark.parametrize("averaging", ["none", "polyak"])
@pytest.mark.parametrize("schedule", ["1/t", "1/sqrt(t)"])
def test_the_curve_without_privacy_is_plain_gradient_descent(schedule, averaging, delta):
    study = make_study(delta=delta, l2=0.05)
    rows, signs = study.data.rows, 2 * study.data.labels - 1
    weights, iterates = np.zeros(5), []
    for t in range(1, 5):
        gradient = 0.05 * weights - rows.T @ (signs / (1 + np.exp(signs * (rows @ weights)))) / 400
        weights = weights - gradient / (0.05 * t if schedule == "1/t" else math.sqrt(t))
        iterates.append(weights)
    final = np.mean(iterates, axis=0) if averaging == "polyak" else weights
    expected = np.log1p(np.exp(-signs * (rows @ final))).mean() + 0.025 * final @ final

    result = curve(study, schedule=schedule, averaging=averaging, batch_size=400, passes=4)
    assert result.records[-1] == 1600
    assert result.objective[0, -1] == pytest.approx(expected, rel=1e-3)


def test_larger_batches_close_the_gap_to_no_privacy():
    study = make_study(runs=3)

    def gap(batch_size):
        private, plain = (curve(study, batch_size=batch_size, epsilon=e) for e in (1.0, math.inf))
        return abs(private.objective[:, -1] - plain.objective[:, -1]).mean()

    assert gap(1) > 10 * gap(50)


def test_runs_differ_and_a_study_repeats():
    first, again = (curve(make_study(runs=2), epsilon=1.0).objective for _ in range(2))
    assert (first == again).all() and (first[0] != first[1]).all()


def test_progress_adds_up_to_the_cost():
    study, variant, done = make_study(rows=7, runs=2), PLAIN._replace(passes=3), []
    study.curve(variant, done.append)
    assert sum(done) == pytest.approx(2 * study.cost(variant))


def test_a_plot_shows_the_mean_final_objective_for_each_epsilon():
    study = make_study(runs=2)
    curves = [curve(study, batch_size=b, epsilon=e) for b in (50, 20) for e in (1.0, math.inf)]
    (panel,) = draw(curves, "batch_size").axes
    private, plain = panel.lines
    assert (private.get_label(), plain.get_label()) == ("ε = 1", "not private")
    assert private.get_xydata().tolist() == [
        [20, curves[2].objective[:, -1].mean()],
        [50, curves[0].objective[:, -1].mean()],
    ]


def test_the_command_warns_and_writes_a_table_and_plots(tmp_path):
    data = tmp_path / "records.jsonl"
    data.write_bytes(jsonl(sphere_records(400)))
    sweep = "--batch-size", "20,40", "--passes", "1,2", "--runs", 2
    done = streamdp("study", data, "--label", "y", *sweep, "--out", tmp_path / "out")
    assert done.returncode == 0 and "NOT private" in done.stderr
    assert len(done.stdout.splitlines()) == 1 + 8
    plots = sorted(path.name for path in tmp_path.glob("out/*.png"))
    assert plots == ["batch_size.png", "passes.png", "records.png"]
    last = list(csv.DictReader((tmp_path / "out/study.csv").read_text().splitlines()))[-1]
    assert (last["batch_size"], last["epsilon"], last["records"]) == ("40", "inf", "800")
    assert float(last["accuracy_mean"]) > 0.9


def test_only_plots_need_matplotlib(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    study = "study", "--rows", 20, "--runs", 1, "--out", tmp_path / "out"
    refused = streamdp(*study)
    assert refused.returncode == 2 and "pip install matplotlib" in refused.stderr
    assert not (tmp_path / "out").exists()
    assert streamdp(*study, "--no-plots").returncode == 0
    assert [path.name for path in tmp_path.glob("out/*")] == ["study.csv"]


@pytest.mark.parametrize(
    "flags",
    [
        ("--schedule", "1/t,linear"),
        ("--epsilon", "1,0"),
        ("--epsilon", "nan"),
        ("--batch-size", "10,"),
        ("--l2", "0"),
        ("--positive", "1"),
    ],
)
def test_bad_settings_stop_it_before_any_work(flags, tmp_path):
    done = streamdp("study", *flags, "--out", tmp_path / "out")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert not (tmp_path / "out").exists()
