"""A restart with other settings: what the state keeps, what it then states, and what it refuses."""

import json
import math
import re
import shutil
from itertools import product

import numpy as np
import pytest

from streamdp import Model, PrivacyError, local_report
from streamdp.errors import StreamdpError
from streamdp.privacy.plan import Plan, least_epsilon
from streamdp.scoring.predictor import load_document
from streamdp.state.history import History
from streamdp.statement.facts import make_statement
from tests.counting import uses
from tests.daemon.scripted import Days, lives_of
from tests.harness import accuracy
from tests.state.test_released_formats import EVENT_FLAGS, EVENTS, FLAGS, FORMATS, orders, visits
from tests.support import files_in, jsonl, sphere, streamdp, train

UNCAPPED = {"person": None, "max_per_person": None, "per": None}


def statement(state):
    """From the folder. The model alone must give the same."""
    facts = json.loads(streamdp("statement", "--state", state, "--json").stdout)
    alone = make_statement(load_document(state / "model.json"), 0) | {"date": facts["date"]}
    assert json.loads(json.dumps(alone)) == facts
    return facts


def counted(model):
    return [round(each) for each in uses(model)]


def of_jane(count, axis=0):
    return [{"id": "Jane Roe", f"x{axis}": 1, "y": 1}] * count


@pytest.fixture
def live(plain, tmp_path):
    return lives_of(plain(3, epsilon=1e9)[1], tmp_path / "state")


def test_the_next_step_of_the_same_model_lacks_the_field_before_any_record(tmp_path):
    flags, data = ["--epsilon", 4, "--label", "y", "--state", tmp_path], jsonl(sphere(3000))
    old = train(*flags, stdin=data)
    done = streamdp("run", *flags, "--ignore", "x1", "--resume", stdin=data)
    new = json.loads(done.stdout)
    assert (new["id"], new["step"], new["records"]) == (old["id"], old["step"] + 1, 3000)
    assert "x1:trend" in old["terms"] and "x1:trend" not in new["terms"]
    assert "other settings for ignore" in done.stderr and "in the model: 'x1'" in done.stderr
    kept = [json.loads(path.read_text()) for path in sorted((tmp_path / "history").iterdir())]
    assert kept[-2:] == [old, new]
    assert train(*flags, "--ignore", "x1", "--resume", stdin=data) == new

    facts = statement(tmp_path)
    assert (facts["fields"], facts["former_fields"], facts["now"]) == (["x0", "x2"], ["x1"], None)
    assert "Earlier models used 'x1'" in streamdp("statement", "--state", tmp_path).stdout
    more = {"stdin": jsonl(sphere(3000, seed=1))}
    for other in [], ["--ignore", "x2"], ["--field", "x2=number"]:
        forgotten = streamdp("run", *flags, *other, "--append", "more", **more)
        assert forgotten.returncode == 3 and "ignore (it also has x1;" in forgotten.stderr
    train(*flags, "--field", "x1=number", "--append", "more", **more)
    assert not statement(tmp_path)["former_fields"]


def test_every_claim_stays_that_of_the_first_records(tmp_path):
    flags = ["--label", "y", "--state", tmp_path]
    train(*flags, "--epsilon", 4, "--delta", 1e-6, stdin=jsonl(sphere(1000)))
    first = statement(tmp_path)
    for day, (epsilon, delta) in enumerate([(2, 1e-6), (2, 1e-9), (1, 1e-9)], 1):
        budget = "--epsilon", epsilon, "--delta", delta
        model = train(*flags, *budget, "--append", day, stdin=jsonl(sphere(1000, seed=day)))
        keys = "epsilon", "delta", "epsilon_now", "delta_now"
        assert [model["privacy"][key] for key in keys] == [4, 1e-6, epsilon, delta]
        facts = statement(tmp_path)
        for key in "epsilon", "delta", "add_or_remove", "attacker", "budget":
            assert facts[key] == first[key]
        now = facts["now"]
        assert (now["epsilon"], now["delta"], now["after_records"]) == (epsilon, delta, 1000 * day)
        assert len(facts["changes"]) == day
    train(*flags, *budget, "--ignore", "x0", "--append", "last", stdin=jsonl(sphere(9, seed=9)))
    assert statement(tmp_path)["now"] == now

    warm = ["--label", "y", "--warm-start", tmp_path / "model.json", "--delta", 1e-6]
    refused = streamdp("run", *warm, "--epsilon", 3, stdin=jsonl(sphere(9, seed=10)))
    assert refused.returncode == 3 and "(ε = 4, δ = 1e-06) is looser" in refused.stderr


def test_new_records_get_the_stricter_noise(plain):
    def lengths(epsilon, name):
        """Of each batch's noise, as these records add nothing."""
        flags = *plain(epsilon=epsilon), "--stdout", "all", "--publish-interval", 0
        done = streamdp("run", *flags, "--append", name, stdin=jsonl([{"y": 1}] * 1000))
        sums = [uses(json.loads(line)) / 2 for line in done.stdout.splitlines()]
        return np.linalg.norm(np.diff(sums, axis=0), axis=1)

    for epsilon in 4, 1:  # a Gamma(3) of scale 2/ε, whose mean of 100 has an error of 6%
        assert lengths(epsilon, str(epsilon)).mean() == pytest.approx(6 / epsilon, rel=0.35)


def test_people_and_event_ids_outlast_a_change(live):
    roles = {"per": None, "event_id": "event"}
    jane = [record | {"event": number} for number, record in enumerate(of_jane(3))]
    other = {"id": "John Doe", "x1": 1, "y": 1}
    live(Days(0, jane[:1]), **roles)
    again = [*jane[1:], other | {"event": 0}, other | {"event": 9}]
    features = {"x0": "raw", "x1": "raw"}
    assert counted(live(Days(0, again), epsilon=1e8, features=features, **roles)[-1]) == [2, 1]


def test_the_period_of_a_change_is_charged_at_the_looser_budget(live, tmp_path):
    limit = {"lifetime_epsilon": 2.5e9}
    live(Days(0, of_jane(1), 1, "dry", of_jane(1, 1)), **limit)
    steps = of_jane(5, 1), 2, "dry", of_jane(5, 2), 3, "dry", of_jane(5, 2), 4, "dry", of_jane(5)
    last = live(Days(1.5, *steps), epsilon=2e8, **limit)[-1]
    assert counted(last) == [1, 2, 4] and "lifetime epsilon" in live.status.reason
    keys = "epsilon", "periods", "lifetime_epsilon"
    assert [last["privacy"][key] for key in keys] == [1e9, 4, 2.4e9]
    facts = make_statement(live.status.publication.model, 0)
    assert facts["lifetime"]["most_periods"] == 4
    last = live(Days(9, of_jane(5)), epsilon=1e8, **limit)[-1]
    assert (counted(last), last["privacy"]["lifetime_epsilon"]) == ([3, 2, 4], 2.5e9)


def test_a_lifetime_adds_up_each_periods_own_rho():
    first, second = Plan(1, 1e-6, finds_names=True), Plan(0.5, 1e-7, finds_names=True)
    plan = Plan(0.25, 1e-7, finds_names=True, earlier=((first, 3), (second, 5)))
    assert [plan.lifetime(n) for n in range(4)] == [first.lifetime(n) for n in range(4)]
    epsilon, delta = plan.lifetime(9)
    rho = 3 * first.rho + 2 * second.rho + 4 * plan.rho
    assert epsilon == pytest.approx(least_epsilon(rho, 0.9e-6))
    assert delta == pytest.approx(0.9e-6 + 3e-7 + 6e-8, rel=1e-9, abs=0)


def test_a_plan_that_may_follow_another_never_gives_a_record_more():
    budgets = product([0.1, 1, 1.01, 8], [0, 1e-12, 1e-6, 0.1], [{}, {"a": 0.05}, {"a": 0.1}])
    plans = [Plan(e, d, finds_names=True, topic_epsilon=topics) for e, d, topics in budgets]
    allowed = [(a, b) for a, b in product(plans, plans) if not b.looser_than(a)]
    assert len(allowed) == 10 * 7 * 6
    for (old, new), topic in product(allowed, ["a", None]):
        old, new = old.for_topic(topic), new.for_topic(topic)
        assert new.per_record <= old.per_record and new.names_delta <= old.names_delta
        assert new.pure == old.pure


@pytest.mark.parametrize("keep_unconfirmed", [True, False])
@pytest.mark.parametrize("commit", [1, 2])
def test_a_crash_around_a_change_loses_no_earlier_budget(live, commit, keep_unconfirmed):
    live(Days(0, of_jane(10)), **UNCAPPED)
    live(Days(0, of_jane(10, 1), crash_at_commit=commit), epsilon=1e8, **UNCAPPED)
    assert live.crashed
    if commit == 2:  # with records under the new budget
        with pytest.raises(PrivacyError, match="epsilon"):
            live(Days(0, "dry", keep_unconfirmed=keep_unconfirmed), **UNCAPPED)
    source = Days(0, of_jane(10, 2), keep_unconfirmed=keep_unconfirmed)
    models = live(source, epsilon=1e8, **UNCAPPED)
    assert {model["privacy"]["epsilon"] for model in models} == {1e9}
    assert models[-1]["privacy"]["changes"] == [{"records": 10, "epsilon": 1e9, "delta": 0}]
    assert counted(models[-1]) == [10, 10 * (commit == 2 and keep_unconfirmed), 10]


def test_a_stricter_budget_can_be_taken_back_until_a_record_has_had_it(tmp_path):
    def run(epsilon, seed=None):
        flags = "--label", "y", "--state", tmp_path, "--epsilon", epsilon, "--ignore", "x2"
        records = b"" if seed is None else jsonl(sphere(500, seed=seed))
        return streamdp("run", *flags, "--append", seed, stdin=records)

    train("--label", "y", "--state", tmp_path, "--epsilon", 4, stdin=jsonl(sphere(3000)))
    assert json.loads(run(0.2).stdout)["privacy"]["epsilon_now"] == 0.2
    assert "epsilon (it has 4, and" in run(5).stderr
    privacy = json.loads(run(2, seed=1).stdout)["privacy"]
    assert (privacy["epsilon"], privacy["epsilon_now"]) == (4, 2)
    assert privacy["changes"] == [{"records": 3000, "epsilon": 4, "delta": 1e-8, "dropped": ["x2"]}]
    assert run(1).returncode == 0 and "epsilon (it has 2, and" in run(3).stderr
    assert run(2).returncode == 0 and statement(tmp_path)["now"]["after_records"] == 3000


def test_a_period_that_only_a_stricter_budget_could_open_binds_it(live):
    limit = {"lifetime_epsilon": 1.5e9}
    live(Days(0, of_jane(1), 1, "dry"), **limit)
    live(Days(2, of_jane(10), crash_at_commit=2), epsilon=1e8, **limit)
    dropped = live(Days(2, "dry", keep_unconfirmed=False), epsilon=1e8, **limit)[-1]
    assert dropped["records"] == 1
    with pytest.raises(PrivacyError, match="epsilon"):
        live(Days(2, of_jane(10)), **limit)


def test_a_change_inside_a_pass_adds_no_pass(plain, tmp_path, monkeypatch):
    def fail_at_30(_, document):
        if json.loads(document)["records"] == 30:
            raise StreamdpError("the disk is full")

    (file := tmp_path / "records.jsonl").write_bytes(jsonl(of_jane(20)))
    flags = ["--passes", 3, "--publish-interval", 0, file]
    with monkeypatch.context() as patch:
        patch.setattr(History, "publish", fail_at_30)
        assert streamdp("run", *plain(epsilon=1e9), *flags).returncode == 1
    model = train(*plain(epsilon=1e8), *flags, "--resume")
    assert counted(model)[0] == 60 and model["privacy"]["epsilon"] == 1e9
    assert statement(tmp_path / "state")["now"]["after_records"] == 30


def test_reports_must_keep_to_the_new_budget_and_fields(tmp_path):
    def run(epsilon, names, reports=()):
        (config := tmp_path / "c.toml").write_text(
            "[features]\n" + "".join(f'{name} = "raw"\n' for name in names)
        )
        flags = "--config", config, "--format", "reports", "--state", tmp_path / "state"
        name = f"{epsilon}-{len(names)}-{len(reports)}"
        done = streamdp(
            "run", *flags, "--epsilon", epsilon, "--append", name, stdin="\n".join(reports)
        )
        return Model.from_json(done.stdout), done.stderr

    def report(model, epsilon):
        return local_report({"a": 1}, 1, model, epsilon=epsilon)

    old, _ = run(4, "ab")
    run(4, "ab", [report(old, 4)])
    new, _ = run(2, "ca")
    _, log = run(2, "ca", [report(old, 2), report(new, 4), report(new, 2)])
    assert re.findall(r"record (\d).*report (for a model with other|with a larger)", log) == [
        ("1", "for a model with other"),
        ("2", "with a larger"),
    ]
    assert statement(tmp_path / "state")["epsilon"] == 4


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_released_state_changes_and_keeps_its_people(folder, tmp_path):
    state = shutil.copytree(folder / "state", tmp_path / "state")
    wrong = [record | {"y": "high"} for record in visits(range(3000)) if record["y"] == "low"]
    changes = "--ignore", "ward", "--epsilon", 7, "--state", state
    model = train(*FLAGS, *changes, "--append", "again", stdin=jsonl(wrong))
    assert Model.from_json(json.dumps(model)).predict_one({"kelvin": 283}) == "low"
    facts = statement(state)
    assert (facts["epsilon"], facts["now"]["epsilon"]) == (8, 7)
    assert facts["former_fields"] == ["ward.name"] and "ward.name" not in facts["fields"]


def test_a_released_state_of_events_changes_and_keeps_its_ids(tmp_path):
    state = shutil.copytree(EVENTS / "state", tmp_path / "state")
    again = [x | {"who": f"new {x['who']}", "y": 1 - x["y"]} for x in orders(range(8000))]
    changes = "--ignore", "tags", "--epsilon", 10, "--state", state
    model = train(*EVENT_FLAGS, *changes, "--append", "again", stdin=jsonl(again))
    assert accuracy(Model.from_json(json.dumps(model)), list(orders(range(30_000, 31_000)))) > 0.85
    assert not any(term.startswith("tags") for term in model["terms"])
    assert model["privacy"]["epsilon"] == 20 <= model["privacy"]["lifetime_epsilon"] < math.inf


PERSON, EVENT = ["--person", "id", "--max-per-person", 2], ["--event-id", "id"]


@pytest.mark.parametrize(
    ("kind", "change", "words", "is_warm"),
    [
        ([], ["--epsilon", 9], "epsilon (it has 4, and it may only fall)", True),
        ([], ["--delta", 1e-5], "delta (it has 1e-08", True),
        (["--config", "features.toml"], ["--delta", 0], "delta (it has 1e-08", False),
        (["--config", "features.toml", "--delta", 0], ["--delta", 1e-8], "(it has 0)", True),
        ([], ["--label", "z"], "label (it has 'y')", True),
        ([], ["--classes", "1,0"], "classes (it has none)", True),
        ([], ["--seed", 1], "seed (it has none)", True),
        (["--seed", 1], ["--epsilon", 9], "epsilon", False),
        ([], PERSON, "person (it has none)", False),
        (PERSON, ["--max-per-person", 1], "max_per_person (it has 2)", False),
        (PERSON, ["--epsilon", 9], "pays both budgets", False),
        ([], EVENT, "event_id (it has none)", True),
        (EVENT, ["--event-window", 5000], "event_window (it has 1000000)", True),
        ([], ["--config", "features.toml"], "with --ignore and --field", True),
        (["--config", "features.toml"], ["--config", "empty.toml"], "add a new field to", True),
    ],
)
def test_a_refusal_names_the_setting_and_a_way_on(tmp_path, kind, change, words, is_warm):
    def records(seed):
        return jsonl(
            x | {"id": f"{seed}-{i}", "z": x["y"]} for i, x in enumerate(sphere(400, 3, seed))
        )

    (tmp_path / "features.toml").write_text('[features]\nx0 = "number"\n')
    (tmp_path / "empty.toml").touch()
    flags = ["--epsilon", 4, "--label", "y", *kind]
    train(*flags, "--state", "old", stdin=records(0), cwd=tmp_path)
    before, more = files_in(tmp_path), {"stdin": records(1), "cwd": tmp_path}
    refused = streamdp("run", *flags, *change, "--state", "old", "--append", "b", **more)
    assert (refused.returncode, refused.stdout) == (3, "") and words in refused.stderr
    assert files_in(tmp_path) == before and ("--warm-start old" in refused.stderr) == is_warm
    warm = ["--warm-start", "old"] * is_warm
    assert (
        train(*flags, *change, *warm, "--state", "new", "--append", "b", **more)["records"] == 400
    )
