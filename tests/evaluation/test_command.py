"""`streamdp evaluate`, from outside."""

import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

from streamdp.privacy.entropy import Entropy
from tests.support import FIXTURES, jsonl, streamdp, train

ODD_CLASSES = ["[red]a", "b\x1b[2J", "c"]


def customers(count, seed):
    rng = np.random.default_rng(seed)
    debt, age, plan = rng.normal(50, 10, count), rng.normal(40, 9, count), rng.integers(0, 3, count)
    left = rng.random(count) < expit((debt - 55) / 5 + (age - 40) / 9 + plan - 1)
    plans = np.array(["basic", "plus", "gold"])[plan]
    return pd.DataFrame({"debt": debt.round(2), "age": age.round(), "plan": plans, "y": 1 * left})


HELD_OUT = customers(2000, 1)


def saved(folder, table, *flags):
    model = train("--label", "y", "--epsilon", 4, "--seed", 1, *flags, stdin=csv(table))
    model["privacy"]["private"] = True  # the seed is only to keep these tests steady
    (path := folder / "model.json").write_text(json.dumps(model))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("model"), customers(5000, 0))


@pytest.fixture
def steady_noise():
    with mock.patch("streamdp.evaluation.job.Entropy", lambda: Entropy(1)):
        yield


def csv(table):
    return table.to_csv(index=False)


def evaluate(model, *flags, table=HELD_OUT, **options):
    return streamdp("evaluate", "--model", model, *flags, **{"stdin": csv(table)} | options)


def figures(model, *flags, **options):
    done = evaluate(model, "--json", *flags, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_it_judges_the_very_probabilities_that_predict_gives(model):
    table = HELD_OUT.assign(debt=HELD_OUT.debt.mask(HELD_OUT.index % 4 == 0))
    predicted = streamdp("predict", "--model", model, "--threshold", 0.33, stdin=csv(table))
    answers = list(map(json.loads, predicted.stdout.splitlines()))
    scores = [answer["probabilities"]["1"] for answer in answers]
    decisions = [int(answer["prediction"]) for answer in answers]
    done = evaluate(model, "--json", "--threshold", 0.33, table=table)
    found = json.loads(done.stdout)
    assert (found["records"], found["private"], found["beats_constant"]) == (2000, False, True)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(table.y, scores), rel=1e-12)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(table.y, scores), rel=1e-12)
    assert found["accuracy"] == metrics.accuracy_score(table.y, decisions)
    constant = metrics.log_loss(table.y, [table.y.mean()] * 2000)
    assert found["constant_log_loss"] == pytest.approx(constant)
    (row,) = (row for row in found["thresholds"] if row["threshold"] == 0.33)
    assert row["recall"]["value"] == metrics.recall_score(table.y, decisions)
    assert "'debt' in 500" in predicted.stderr and predicted.stderr in done.stderr
    assert "NOT private" in done.stderr


def test_every_kind_of_input_and_spelling_gives_the_same(model, tmp_path):
    expected = figures(model)
    (parts := tmp_path / "parts").mkdir()
    unread = ["x" * (2 << 20), *[""] * 699]  # it is too long for a record of `run`
    HELD_OUT[:700].assign(y=HELD_OUT.y == 1, note=unread).to_parquet(parts / "a.parquet")
    HELD_OUT[700:1500].replace({"y": {0: "No", 1: "YES"}}).to_csv(parts / "b.csv.gz", index=False)
    (parts / "c.jsonl").write_bytes(
        jsonl(HELD_OUT[1500:].replace({"y": {0: -1}}).to_dict("records"))
    )
    assert figures(model, parts) == expected

    (config := tmp_path / "streamdp.toml").write_text(
        f'[privacy]\nepsilon = 1\n[scoring]\nmodel = "{model}"\n'
        '[input]\nlabel = "left"\ncolumns = ["debt", "age", "plan", "left"]\ndelimiter = ";"'
    )
    text = HELD_OUT.to_csv(index=False, header=False, sep=";", decimal=",")
    flags = "--json", "--config", config, "--decimal", ","
    done = streamdp("evaluate", *flags, stdin=text, env={"STREAMDP_EPSILON": "1"})
    assert json.loads(done.stdout) == expected | {"label": "left"}  # and no budget was spent


def test_records_that_cannot_be_judged_are_counted_and_not_quoted(model):
    done = evaluate(model, "--json", stdin=csv(HELD_OUT) + "1,2,gold,Jane\n1,2,gold,\nJane\n")
    assert json.loads(done.stdout) == figures(model) | {"records": 2003}
    assert "3 of 2,003 records rejected" in done.stderr and "Jane" not in done.stderr
    assert "classes are '0', '1'" in done.stderr


@pytest.mark.parametrize(
    ("flags", "text", "status", "message"),
    [
        ((), csv(HELD_OUT.assign(y="Jane")), 1, "no record could be judged"),
        ((), "debt,age,plan,y\n", 1, "holds no record"),
        ((), csv(HELD_OUT.drop(columns="y")), 2, "the label column 'y'"),
        ((), jsonl(HELD_OUT.drop(columns="debt").to_dict("records")), 1, "value for 'debt'"),
        (("--label", "age"), "", 2, "one of the model's own fields"),
        (("--epsilon", "0"), "", 2, "bad value for epsilon"),
        (("--epsilon", "nan"), "", 2, "bad value for epsilon"),
        (("--epsilon", "1e-9"), "", 2, "raise epsilon"),
    ],
    ids=range(8),
)
def test_refusals(model, flags, text, status, message):
    done = evaluate(model, *flags, stdin=text)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr and "Jane" not in done.stderr


def test_a_model_that_beats_no_constant_gets_a_warning(model):
    shuffled = HELD_OUT.assign(y=HELD_OUT.y.to_numpy()[::-1])
    done = evaluate(model, table=shuffled)
    assert "warning: The model is no better than a constant" in done.stderr
    assert "no better than a constant" in done.stdout and "does rank" not in done.stdout
    assert evaluate(model).stderr == ""
    done = evaluate(model, "--json", table=HELD_OUT[HELD_OUT.y == 0])
    assert json.loads(done.stdout)["auc"] is None and "cannot be judged" in done.stderr


def test_the_text_holds_the_figures(model):
    found, lines = figures(model), evaluate(model).stdout.splitlines()
    rows = [" ".join(line.split()) for line in lines]
    assert (
        "AUC {:.4f} {:.4f} to {:.4f} 0.5000".format(found["auc"], *found["intervals"]["auc"])
        in rows
    )
    assert "1 {:,} {:,}".format(*found["confusions"][1]) in rows
    assert "Threshold Recall False alarms Precision" in rows and "NOT private" in lines[2]


def test_more_classes_give_confusions_and_their_names_stay_text(tmp_path):
    def by_plan(table):
        names = dict(zip(["basic", "plus", "gold"], ODD_CLASSES, strict=True))
        return table.assign(y=table.plan.map(names))

    model = saved(tmp_path, by_plan(customers(3000, 0)), "--classes", ",".join(ODD_CLASSES))
    table = by_plan(HELD_OUT)
    found, text = figures(model, table=table), evaluate(model, table=table).stdout
    assert np.diag(found["confusions"]).tolist() == [sum(table.y == name) for name in ODD_CLASSES]
    assert not found.keys() & {"auc", "calibration", "thresholds"}
    assert "Predicted [red]a" in text and "b\\x1b[2J" in text and "\x1b" not in text
    assert "two classes" in evaluate(model, "--threshold", 0.5, table=table).stderr


def test_private_figures_have_fresh_noise_whatever_the_seed(model, tmp_path):
    (config := tmp_path / "streamdp.toml").write_text("[privacy]\nseed = 1")
    flags, seeded = ("--epsilon", 50, "--config", config), {"STREAMDP_SEED": "1"}
    first, second = (figures(model, *flags, env=seeded) for _ in range(2))
    assert (first["private"], first["epsilon"], first["delta"]) == (True, 50, 0)
    assert first["log_loss"] != second["log_loss"] and first["auc"] != second["auc"]
    assert first["log_loss"] == pytest.approx(figures(model)["log_loss"], abs=0.01)


def test_no_content_shows_in_private_figures_but_through_noise(model, steady_noise):
    """A line that `predict` would pass over takes its slot, and a lost field stops nothing."""
    header, _, *rest = csv(HELD_OUT).splitlines()
    lines = [header, "[usd],[years],,", *rest[:999], *["Jane"] * 1000]
    found = figures(model, "--epsilon", 1, stdin="\n".join(lines))
    assert found["records"] == 2000 and 0 < abs(found["judged"] - 999) < 100
    done = evaluate(model, "--epsilon", 1, table=HELD_OUT.assign(debt=None))
    assert done.returncode == 0 and "value for 'debt'" in done.stderr
    assert "debt" not in done.stdout and "for each record, not each person" in done.stdout


def test_a_copy_of_a_file_does_not_spend_epsilon_twice(model, tmp_path, steady_noise):
    HELD_OUT[:1000].to_csv(tmp_path / "a.csv", index=False)
    HELD_OUT[1000:].to_parquet(tmp_path / "b.parquet")
    assert figures(model, "--epsilon", 1, tmp_path) == figures(model, "--epsilon", 1)
    HELD_OUT[:1000].to_parquet(tmp_path / "c.parquet")
    done = evaluate(model, "--epsilon", 1, tmp_path)
    assert (done.returncode, done.stdout) == (3, "") and "epsilon twice" in done.stderr
    assert figures(model, "--epsilon", 1, "--new-records", tmp_path)["records"] == 3000


def test_private_figures_protect_each_person_and_event_if_the_model_does(tmp_path, steady_noise):
    def keyed(table):
        return table.assign(who=table.index // 4, event=table.index)

    flags = "--person", "who", "--max-per-person", 2, "--event-id", "event"
    model = saved(tmp_path, keyed(customers(5000, 0)), *flags)
    twice = keyed(HELD_OUT).sort_index().loc[np.repeat(HELD_OUT.index, 2)]
    found = figures(model, "--epsilon", 10_000, table=twice)
    counted = figures(model, table=HELD_OUT[HELD_OUT.index % 4 < 2])
    assert (found["records"], found["confusions"]) == (4000, counted["confusions"])
    done = evaluate(model, "--epsilon", 2, table=twice)
    assert "each person, of whose records up to 2" in done.stdout
    assert "Each count has noise of about 14." in done.stdout  # as for one record at ε = 1
    assert "lacks the columns 'who', 'event'" in evaluate(model, "--epsilon", 2).stderr

    older = json.loads(model.read_text())
    del older["settings"]
    model.write_text(json.dumps(older))
    assert "protects each person" in evaluate(model, "--epsilon", 2, "--label", "y").stderr


def test_figures_of_a_seeded_model_or_a_huge_epsilon_are_not_called_fit_to_publish(
    model, tmp_path, steady_noise
):
    (seeded := tmp_path / "model.json").write_text(
        model.read_text().replace('"private": true', '"private": false')
    )
    assert "may be published" in evaluate(model, "--epsilon", 1).stdout
    text = evaluate(model, "--epsilon", 1000).stdout
    assert "promises little" in text and "may be published" not in text
    text = evaluate(seeded, "--epsilon", 1).stdout
    assert "NOT private" in text and "may be published" not in text


@pytest.mark.parametrize("flags", [(), ("--epsilon", 1)])
def test_the_json_goes_on_the_model_card(model, tmp_path, steady_noise, flags):
    found, page = figures(model, *flags), tmp_path / "card.html"
    (path := tmp_path / "evaluation.json").write_text(json.dumps(found))
    assert (
        streamdp("explain", "--model", model, "--evaluation", path, "--html", page).returncode == 0
    )
    assert "({:.4f} to {:.4f})".format(*found["intervals"]["auc"]) in page.read_text()


@pytest.mark.parametrize("release", ["format-1", "format-2", "release-1.1.0"])
def test_a_model_of_an_older_release_is_judged_by_a_named_label(release):
    model = FIXTURES / release / "model.json"
    lines = (FIXTURES / release / "predictions.jsonl").read_text().splitlines()
    records, chances = zip(*map(json.loads, lines), strict=True)
    labelled = jsonl(record | {"truth": "yes"} for record in records)
    assert "with --label" in evaluate(model, stdin=labelled).stderr
    found = figures(model, "--label", "truth", stdin=labelled)
    assert found["judged"] == len(records)
    assert found["log_loss"] == pytest.approx(-np.log([each["1"] for each in chances]).mean())
