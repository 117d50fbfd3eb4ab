"""What a release wrote must open, whole, in every later one. Never rewrite these fixtures."""

import gzip
import json
import pickle
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from streamdp import Model
from streamdp.schema.document import DOCUMENT_FORMAT
from streamdp.state.database import STATE_FORMAT
from streamdp.state.store import read_checkpoint
from tests.harness import accuracy
from tests.support import files_in, jsonl, streamdp, train
from tests.synthetic import auc_of, chances, tickets

FORMATS = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*"))
FLAGS = ["--epsilon", 8, "--label", "y", "--classes", "low,mid,high", "--ignore", "note"]
FLAGS += ["--person", "who", "--max-per-person", 1]
# Of format 2 too, with what the other lacks: every kind of field, pairs, periods and event ids.
EVENTS = FORMATS[0].parent / "release-1.1.0"
EVENT_FLAGS = ["--epsilon", 20, "--label", "y", "--event-id", "id", "--event-window", 50_000]
EVENT_FLAGS += ["--person", "who", "--max-per-person", 1, "--per", "30d"]
# Of format 3. It has read a folder of parts, and changed its settings between the two.
PARTS = FORMATS[0].parent / "release-2.0.0"
PARTS_FLAGS = [*EVENT_FLAGS, "--field", "note=text", "--epsilon", 10, "--ignore", "coupon"]
RELEASES = [*FORMATS, EVENTS, PARTS]


def visits(people):
    """Made-up records. Each fixture's state has read those of the people 0 to 2,999."""
    for i in people:
        kelvin = 280 + i * 37 % 300 / 10
        record = {"who": i, "kelvin": kelvin, "ward": {"name": ["icu", "er"][i % 2]}, "note": "-"}
        yield record | {"y": ["low", "mid", "high"][int(kelvin - 280) // 10]}


def orders(numbers):
    """Made-up events. The state in EVENTS has read the first 24,000."""
    for i in numbers:
        draw = random.Random(i).random
        hour, size, web, urgent = int(24 * draw()), draw() - 0.5, draw() < 0.5, draw() < 0.3
        record = {"id": f"e{i}", "who": i, "at": f"2025-03-{1 + i % 28:02}T{hour:02}:15:00Z"}
        record |= {"size": round(size, 3), "via": {"channel": "web" if web else "shop"}}
        record |= {"tags": ["new", "vip"][: 1 + i % 2], "note": "please send it " + "now" * urgent}
        record["note"] += " thanks"
        yield record | {"y": int(4 * urgent + 2 * (hour < 6) + 8 * size * (2 * web - 1) > 1.5)}


def write_parts(folder, count):
    """Each has 12,000 orders, with values that need format 3. PARTS has read the first two."""
    folder.mkdir(exist_ok=True)
    for part in range(count):
        records = list(orders(range(12_000 * part, 12_000 * (part + 1))))
        for i, record in enumerate(records):
            record |= {"member": ["no", "yes"][i % 3 > 0], "coupon": i % 7}
            record["weight"] = -999 if i % 5 == 0 else 60 + i % 23
        (folder / f"part-{part}.jsonl").write_bytes(jsonl(records))
    return folder


def test_each_format_has_a_fixture():
    assert [folder.name for folder in FORMATS] == [f"format-{n + 1}" for n in range(STATE_FORMAT)]
    assert json.loads((PARTS / "model.json").read_text())["format"] == DOCUMENT_FORMAT


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
def test_a_model_gives_the_predictions_that_it_gave(folder):
    model = Model.load(folder / "model.json")
    for line in (folder / "predictions.jsonl").read_text().splitlines():
        record, probabilities = json.loads(line)
        assert model.predict_proba_one(record) == pytest.approx(probabilities, abs=1e-9)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_state_goes_on_with_its_model_its_position_and_its_people(folder, tmp_path):
    state = ["--state", shutil.copytree(folder / "state", tmp_path / "state")]
    stored = json.loads((folder / "state" / "model.json").read_text())
    assert json.loads(streamdp("statement", *state, "--json").stdout)["unit"] == "person"
    assert train(*FLAGS, *state, "--resume", stdin=jsonl(visits(range(3000)))) == stored

    # If the counts were lost, these records would turn the model around.
    wrong = [record | {"y": "high"} for record in visits(range(3000)) if record["y"] == "low"]
    model = train(*FLAGS, *state, "--append", "again", stdin=jsonl(wrong))
    assert Model.from_json(json.dumps(model)).predict_one({"kelvin": 283}) == "low"

    model = train(*FLAGS, *state, "--resume", stdin=jsonl(visits(range(12_000))))
    assert (model["id"], model["records"]) == (stored["id"], 12_000 + len(wrong))
    assert Model.from_json(json.dumps(model)).predict_one({"kelvin": 307}) == "high"


def test_a_state_of_events_goes_on_with_its_model_its_position_and_its_ids(tmp_path):
    flags = [*EVENT_FLAGS, "--state", shutil.copytree(EVENTS / "state", tmp_path / "state")]
    stored = json.loads((EVENTS / "state" / "model.json").read_text())
    assert all(stored["encoder"][kind] for kind in ("times", "text", "tags", "categories", "pairs"))
    model = train(*flags, "--resume", stdin=jsonl(orders(range(24_000))))
    assert [model[key] for key in ("id", "weights")] == [stored["id"], stored["weights"]]

    # Other people send them, so only the ids keep these records from turning the model around.
    again = [x | {"who": f"new {x['who']}", "y": 1 - x["y"]} for x in orders(range(24_000))]
    model = Model.from_json(json.dumps(train(*flags, "--append", "again", stdin=jsonl(again))))
    assert accuracy(model, list(orders(range(24_000, 25_000)))) > 0.85


def test_a_state_of_parts_goes_on_with_its_place_its_ids_and_its_stricter_budget(tmp_path):
    flags = [*PARTS_FLAGS, "--state", shutil.copytree(PARTS / "state", tmp_path / "state")]
    stored = json.loads((PARTS / "state" / "model.json").read_text())
    folder = write_parts(tmp_path / "orders", 2)
    model = train(*flags, "--resume", folder)
    assert [model[key] for key in ("id", "weights")] == [stored["id"], stored["weights"]]
    assert streamdp("run", *flags, "--epsilon", 20, "--resume", folder).returncode == 3

    again = [x | {"who": f"new {x['who']}", "y": 1 - x["y"]} for x in orders(range(24_000))]
    model = train(*flags, "--append", "again", stdin=jsonl(again))
    assert accuracy(Model.from_json(json.dumps(model)), list(orders(range(40_000, 41_000)))) > 0.85
    model = train(*flags, "--resume", write_parts(folder, 3))
    assert (model["id"], model["records"]) == (stored["id"], 60_000)
    assert (model["privacy"]["epsilon"], model["privacy"]["epsilon_now"]) == (20, 10)


def test_a_state_of_format_1_is_upgraded_by_its_first_write_and_then_knows_its_input(tmp_path):
    folder = shutil.copytree(FORMATS[0] / "state", tmp_path / "state")
    flags, before = [*FLAGS, "--state", folder, "--resume"], files_in(folder)
    assert streamdp("run", *flags, "--epsilon", 9).returncode == 3
    assert files_in(folder) == before

    unchecked = streamdp("run", *flags, stdin=jsonl(visits(range(3100))))
    assert unchecked.returncode == 0 and "cannot check" in unchecked.stderr
    assert streamdp("run", *flags, stdin=jsonl(visits(range(3200, 0, -1)))).returncode == 3


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
def test_a_state_is_read_as_the_very_model_that_it_published(folder):
    stored = json.loads((folder / "state" / "model.json").read_text())
    state = read_checkpoint(folder / "state").learner
    assert (state.id, state.step, state.records) == (
        stored["id"],
        stored["step"],
        stored["records"],
    )
    assert state.fit.weights == pytest.approx(np.array(stored["weights"]), abs=1e-9)


def test_a_small_batch_does_not_undo_what_an_old_state_has_learned(tmp_path):
    flags = [*EVENT_FLAGS, "--state", shutil.copytree(EVENTS / "state", tmp_path / "state")]
    test = list(orders(range(30_000, 32_000)))
    before = accuracy(Model.load(EVENTS / "state" / "model.json"), test)
    model = train(*flags, "--append", "more", stdin=jsonl(orders(range(24_000, 24_300))))
    assert accuracy(Model.from_json(json.dumps(model)), test) > before - 0.02


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE checkpoints SET body = CAST(replace(body, '3000', '1000') AS BLOB)",
        "PRAGMA user_version = {another}",
        "DELETE FROM hash_key",
    ],
)
def test_a_damaged_old_state_is_refused_and_left_alone(folder, damage, tmp_path):
    state = shutil.copytree(folder / "state", tmp_path / "state")
    with closing(sqlite3.connect(state / "state.db")) as db, db:
        db.execute(damage.format(another=2 if folder.name == "format-3" else 3))
    before = files_in(state)
    for command in ["run", *FLAGS, "--resume"], ["statement"]:
        done = streamdp(*command, "--state", state, stdin=jsonl(visits(range(3100))))
        assert (done.returncode, done.stdout) == (1, "") and "is damaged" in done.stderr
    assert files_in(state) == before


def unpickled(name):
    path = FORMATS[0].parent / name
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        return pickle.load(file)


@pytest.mark.parametrize(
    "name",
    [
        "release-1.0.0.pickle",
        "release-1.1.0.pickle.gz",
        "release-2.0.0.pickle.gz",
        "release-2.0.0-plain.pickle.gz",
    ],
)
def test_what_a_release_pickled_predicts_as_it_did_and_learns_on(name):
    classifier, model, record, expected = unpickled(name)
    assert classifier.predict_proba_one(record) == pytest.approx(expected, abs=1e-9)
    assert model.predict_proba_one(record) == pytest.approx(expected, abs=1e-9)
    classifier.epsilon = classifier.epsilon  # which is no change
    for visit in visits(range(3000, 6000)):
        classifier.learn_one({"kelvin": visit["kelvin"], "ward": visit["ward"]}, visit["y"])
    assert classifier.to_model().records > model.records
    assert classifier.predict_one({"kelvin": 307}) == "high"


def test_what_a_release_pickled_of_rivers_adaptor_predicts_as_it_did():
    estimator, rows, expected, zero = unpickled("release-2.0.0-adaptor.pickle.gz")
    assert estimator.predict_proba(rows) == pytest.approx(np.array(expected), abs=1e-9)
    assert zero == "0" and not zero  # a class that `Model.predict_one` gave


@pytest.mark.slow
@pytest.mark.parametrize("records", [1000, 3000, 15_000])
def test_a_learner_of_format_1_takes_up_times_text_and_codes(records):
    """Each was kept to format 1, and pickled early in discovery, late in it, or after it."""
    classifier = unpickled("release-1.1.0-format-1.pickle.gz")[records]
    assert auc_of(classifier.to_model(), tickets(3000, seed=1)) < 0.75
    held_out = tickets(300, seed=3)
    before = chances(classifier.to_model(), held_out)
    classifier.learn_one({}, False)
    assert chances(classifier.to_model(), held_out) == pytest.approx(before, abs=0.01)

    for record in tickets(20_000, seed=2):
        classifier.learn_one(record, record.pop("y"))
    model = classifier.to_model()
    assert {"at:day:cos1", "note:text#0", "zip#0"} <= {*json.loads(model.to_json())["terms"]}
    assert auc_of(model, tickets(3000, seed=1)) > 0.82


def test_a_state_of_release_1_0_0_publishes_format_2_from_its_first_step(tmp_path):
    state = shutil.copytree(FORMATS[0] / "state", tmp_path / "state")
    model = train(*FLAGS, "--state", state, "--resume", stdin=jsonl(visits(range(3100))))
    assert model["format"] == 2
    assert Model.from_json(json.dumps(model)).predict_one({"kelvin": "307 kg"}) == "high"
