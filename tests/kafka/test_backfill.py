"""One file of settings learns from a folder of history, and then goes on from a real topic."""

import base64
import json
import os
import re
import shlex
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamdp.config import make_scoring_settings
from streamdp.kafka.values.decoder import NOT_CSV, scorer_decoding
from streamdp.sources.base import Chunk
from tests.counting import AXES, uses
from tests.kafka.values.schema_registry import avro, framed, record_schema
from tests.support import ROOT, jsonl, quoted_csv, running, streamdp, train, wait_for

IDS = "--event-id", "id"
NO_BROKER = "--kafka", "127.0.0.1:1", "--topic", "a,b", "--group", "g"


def as_values(records):
    return jsonl(records).splitlines()


def event(number, key=None, y=1):
    """With every axis, so that it can be a row of a table."""
    axes = {f"x{axis}": int(axis == number % AXES) for axis in range(AXES)}
    return {"id": number if key is None else key, **axes, "y": y}


def events(*bounds, y=1):
    return [event(number, y=y) for number in range(*bounds)]


def once(count):
    return pytest.approx([1] * count + [0] * (AXES - count), abs=0.01)


@pytest.fixture
def history(tmp_path):
    (tmp_path / "history").mkdir()
    return tmp_path / "history"


def deliveries(count):
    dice = np.random.default_rng(0)
    distances = dice.uniform(0, 100, count).round(1)
    late = np.where(distances + dice.normal(0, 10, count) > 60, "yes", "no")
    rows = enumerate(zip(distances.tolist(), late.tolist(), strict=True))
    return [{"id": number, "distance": km, "late": label} for number, (km, label) in rows]


def test_the_section_of_the_manual(pipeline, history, tmp_path):
    section = (ROOT / "docs/kafka.md").read_text().split("## Backfill, then live")[1]
    toml, commands = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    (tmp_path / "one.toml").write_text(toml)
    backfill, live = (shlex.split(line, comments=True)[1:] for line in commands.splitlines())
    env = {"STREAMDP_KAFKA": pipeline.broker.address, "STREAMDP_TOPIC": pipeline.topic}
    env |= {"STREAMDP_GROUP": pipeline.group, "STREAMDP_MODEL_TOPIC": pipeline.model_topic}
    here = {"env": env | {"STREAMDP_SEED": "1"}, "cwd": tmp_path}
    records = deliveries(12_000)
    (history / "a.csv").write_bytes(quoted_csv(records[:4000]))
    pq.write_table(pa.Table.from_pylist(records[4000:8000]), history / "b.parquet")
    flipped = [each | {"late": {"no": "yes", "yes": "no"}[each["late"]]} for each in records[:8000]]
    pipeline.create(2)
    for partition in 0, 1:
        pipeline.produce(as_values((flipped + records[8000:])[partition::2]), partition)

    for files in ["history"], []:
        assert streamdp("check", *files, "--config", "one.toml", **here).stdout == "ok\n"
    done = streamdp(*backfill, **here)
    assert done.returncode == 0 and "run this again without FILE" in done.stderr
    first = json.loads(done.stdout)
    assert first["records"] == 8000 and not pipeline.published()

    def newest():
        return json.loads((tmp_path / "state/model.json").read_text())

    here["env"] = {**os.environ, **here["env"], "STREAMDP_FLUSH_AFTER": "1"}
    with running(*live, **here) as process:
        published = wait_for(pipeline.published)
        wait_for(lambda: newest()["records"] == 20_000)
        process.terminate()
        log = process.stderr.read().decode()
    assert process.returncode == 0 and "8,000 records hold no new row" in log
    assert log.count("warning") == 1, log  # of the seed
    assert json.loads(published[0].value())["weights"] == first["weights"]
    model = newest()
    assert model["records"] == 20_000
    assert model["id"] == first["id"] and model["weights"] != first["weights"]
    assert model["quality"]["auc"]["value"] > 0.9

    flags = "--config", "one.toml", "--model", "state/model.json"
    scored = streamdp("predict", *flags, stdin=b"distance\n10\n90\n", **here).stdout.splitlines()
    assert [json.loads(line)["probabilities"]["yes"] for line in scored] == pytest.approx(
        [0, 1], abs=0.1
    )
    assert json.loads(streamdp(*backfill, **here).stdout) == model


def connected(record):
    """As Connect writes a key of the type NUMERIC."""
    key = {"field": "id", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    schema = {"type": "struct", "fields": [key | {"parameters": {"scale": "2"}}]}
    unscaled = base64.b64encode((100 * record["id"]).to_bytes(16, signed=True)).decode()
    return json.dumps({"schema": schema, "payload": record | {"id": unscaled}}).encode()


@pytest.mark.parametrize(
    "unit", [[*IDS, "--event-window", 10], ["--person=id", "--max-per-person=1"]]
)
def test_a_key_counts_once_in_any_format_and_however_long_the_history(
    exact, history, registry, unit
):
    keys = [*range(10), *range(2**63 - 10, 2**63), *range(10**30, 10**30 + 10)]
    keys += [str(uuid.UUID(int=(number + 10) << 100)) for number in range(10)]
    keys += [f"Ärende {number}" for number in range(10)]
    rows = [event(number, key) for number, key in enumerate(keys)]
    padded = [row | {"id": f"{row['id']:04}"} for row in rows[:10]]
    text = quoted_csv(padded + rows[40:], "cp1252").replace(b",", b";")
    (history / "a.csv").write_bytes(text)
    columns = {
        10: pa.array(keys[10:20], pa.int64()),
        20: pa.array(map(Decimal, keys[20:30]), pa.decimal128(38, 2)),
        30: pa.array([uuid.UUID(key).bytes for key in keys[30:40]], pa.uuid()),
    }
    for start, column in columns.items():
        table = pa.Table.from_pylist([row | {"id": 0} for row in rows[start : start + 10]])
        pq.write_table(table.set_column(0, "id", column), history / f"{start}.parquet")

    schema = record_schema("Row", id=["long", "string"], **dict.fromkeys([*rows[0]][1:], "int"))
    registry.register(1, schema)
    flipped = [row | {"y": 0} for row in rows]
    flipped[30:40] = [row | {"id": row["id"].upper()} for row in flipped[30:40]]
    flags = *unit, "--connect-json", "--schema-registry", registry.url
    flags += "--format", "csv", "--delimiter", ";", "--encoding", "cp1252", "--no-multiline"
    exact.create()
    exact.produce(as_values([event(number, f"new {number}") for number in range(50, 70)] + flipped))
    assert uses(train(history, *exact.arguments(), *flags)) == once(50)
    assert uses(exact.learn(120, *flags)) == once(70)

    exact.produce([framed(1, avro(schema, row)) for row in flipped[:20] + flipped[30:]])
    exact.produce(list(map(connected, flipped[:30])))
    daemon = exact.run(*flags)
    assert uses(daemon.reach(190)) == once(70)
    assert "rejected" not in daemon.log


@pytest.mark.slow
def test_a_killed_backfill_goes_on_and_takes_later_parts_while_it_knows_every_id(exact, history):
    flags = *IDS, "--event-window", 60
    backfill = "run", history, *exact.arguments(from_beginning=False), *flags
    model_file, count = exact.folder / "state/model.json", 20 * AXES
    (history / "a.jsonl").write_bytes(jsonl(events(count)))
    with running(*backfill, "--publish-interval", 0) as process:
        wait_for(lambda: model_file.exists() and json.loads(model_file.read_text())["records"])
        process.kill()
    exact.create()
    exact.produce(as_values(events(10, y=0)))
    daemon = exact.run(*flags, from_beginning=False)
    daemon.until(lambda: daemon.model().get("offsets", {}).get(f"{exact.topic}:0"))
    daemon.stop()
    assert "a backfill was cut short" in daemon.log
    assert uses(train(*backfill[1:])) == pytest.approx([20] * AXES, abs=0.1)

    exact.produce(as_values(events(count, count + 20)))
    daemon = exact.run(*flags, from_beginning=False)
    daemon.reach(count + 30)
    daemon.stop()
    assert "cut short" not in daemon.log
    (history / "b.csv").write_bytes(quoted_csv(events(count + 10, count + 40)))
    train(*backfill[1:])
    exact.produce(as_values(events(count + 30, count + 70)))
    model = exact.learn(count + 100, *flags, from_beginning=False)
    assert uses(model) == pytest.approx([21] * 70 + [20] * 10, abs=0.1)

    (history / "c.csv").write_bytes(quoted_csv(events(count + 70, count + 80)))
    before = model_file.read_bytes()
    refused = streamdp(*backfill)
    assert refused.returncode == 3 and "no longer knows the id" in refused.stderr
    assert model_file.read_bytes() == before
    assert uses(train(*backfill[1:], "--new-records")) == pytest.approx([21] * AXES, abs=0.1)


def test_batches_of_repeats_leave_the_model_and_its_quality_as_they_were(pipeline, history):
    (pipeline.folder / "streamdp.toml").write_text("")
    flags = "--epsilon", 1, "--label", "late", "--classes", "no,yes", "--seed", 1, *IDS
    (history / "a.csv").write_bytes(quoted_csv(records := deliveries(8000)))
    pipeline.create()
    pipeline.produce(as_values(each | {"late": "yes"} for each in records))
    first = train(history, *pipeline.arguments(batch=2000), *flags)
    model = pipeline.learn(16_000, *flags, batch=2000)
    assert np.array(model["weights"]) == pytest.approx(np.array(first["weights"]), abs=1e-9)
    assert model["quality"]["auc"] == pytest.approx(first["quality"]["auc"])


@pytest.mark.slow
def test_without_ids_no_record_that_both_may_hold_is_read(exact, history):
    (history / "a.csv").write_bytes(quoted_csv(events(20)))
    exact.create()
    exact.produce(as_values(events(10, 30)))
    done = streamdp("run", history, *exact.arguments())
    assert done.returncode == 0 and "without event_id" in done.stderr
    workers = "--model-topic", exact.model_topic, "--updates-topic", f"{exact.topic}-updates"
    for more in (), workers:
        refused = streamdp("run", *exact.arguments(), *more)
        assert refused.returncode == 3 and "turn from_beginning off" in refused.stderr
    assert not exact.group_offsets() and not exact.published()
    exact.set_group_offset(0)
    for more in (), workers:
        refused = streamdp("run", *exact.arguments(from_beginning=False), *more)
        assert refused.returncode == 3 and "a group that has no offsets" in refused.stderr
    exact.group += "-new"

    daemon = exact.run(from_beginning=False)
    daemon.reach(20)
    exact.produce(as_values(events(20, 40)))
    assert uses(daemon.reach(40)) == once(40)
    daemon.stop()
    assert "older records are skipped" in daemon.log

    assert uses(train(history, *exact.arguments())) == once(40)
    (history / "b.csv").write_bytes(quoted_csv(events(20, 40)))
    refused = streamdp("run", history, *exact.arguments())
    assert refused.returncode == 3 and "has no event_id" in refused.stderr

    other = f"{exact.topic}-other"
    exact.create(topic=other)
    exact.produce(as_values(events(40, 50)), topic=other)
    assert uses(exact.learn(50, "--new-records", topic=other)) == once(50)


def test_files_that_are_no_history_only_bring_a_warning(exact, history):
    (history / "a.csv").write_bytes(quoted_csv(events(10)))
    exact.create()
    exact.produce(as_values(events(10, 20)))
    train(history, *exact.arguments()[:4])
    daemon = exact.run()
    assert uses(daemon.reach(20)) == once(20) and "may spend its budget twice" in daemon.log


def test_a_topic_that_shares_no_id_with_the_history_is_refused_before_any_use(exact, history):
    (history / "a.csv").write_bytes(quoted_csv(events(10)))
    exact.create()
    exact.create(topic=(other := f"{exact.topic}-other"))
    exact.produce(as_values(events(10, y=0)))
    exact.produce(as_values([event(n, f"#{n}") for n in range(10, 20)]), topic=other)
    train(history, *exact.arguments(), *IDS)
    before = (model_file := exact.folder / "state/model.json").read_bytes()
    both = exact.arguments(from_beginning=False, topic=f"{exact.topic},{other}")
    refused = streamdp("run", *both, *IDS, "--model-topic", exact.model_topic)
    assert refused.returncode == 3 and f"{other!r} writes their ids in another" in refused.stderr
    assert model_file.read_bytes() == before
    assert not exact.group_offsets() and not exact.published()

    assert uses(exact.learn(20, *IDS)) == once(10)
    assert streamdp("run", *exact.arguments(topic=other), *IDS).returncode == 3
    assert uses(exact.learn(30, *IDS, "--new-records", topic=other)) == once(20)


def test_a_topic_may_begin_where_the_history_ends(exact, history):
    (history / "a.csv").write_bytes(quoted_csv(events(10)))
    train(history, *exact.arguments(), *IDS)
    exact.create()
    exact.produce(as_values(events(10, 20)))
    assert uses(exact.learn(20, *IDS)) == once(20)


def test_files_after_a_topic_are_refused_if_no_id_was_ever_seen_in_both(exact, history):
    (history / "a.csv").write_bytes(quoted_csv(events(10)))
    exact.create()
    exact.produce(as_values([event(number, f"#{number}") for number in range(10)]))
    exact.learn(10, *IDS)
    refused = streamdp("run", history, *exact.arguments(), *IDS)
    assert refused.returncode == 3 and "has never seen that files write" in refused.stderr


def test_a_history_of_connects_rows_needs_their_key(plain, history):
    (history / "a.csv").write_bytes(quoted_csv(events(10)))
    flags = history, *plain(AXES, 1e9), *NO_BROKER, "--connect-json"
    refused = streamdp("run", *flags)
    assert refused.returncode == 2 and "--event-id" in refused.stderr
    assert uses(train(*flags, *IDS)) == once(10)


def test_the_format_of_a_history_is_refused_without_one_and_no_record_decides(exact, history):
    flags = *exact.arguments(from_beginning=False), "--format", "csv"
    refused = streamdp("run", *flags)
    assert refused.returncode == 2 and "must hold JSON or Avro" in refused.stderr

    (history / "a.csv").write_bytes(quoted_csv(events(10)))
    train(history, *flags)
    exact.create()
    exact.produce([b"not JSON"])
    exact.run("--format", "csv", from_beginning=False).reach(10)


def test_a_history_on_standard_input_needs_a_dash(exact, history):
    (file := history / "a.csv").write_bytes(quoted_csv(events(10)))
    with file.open("rb") as stdin, running("run", *exact.arguments(), stdin=stdin) as process:
        assert b"pass - as FILE" in process.stderr.readline()
    flags = *exact.arguments(state="other"), *IDS
    assert uses(train("-", *flags, stdin=file.read_bytes())) == once(10)
    exact.create()
    exact.produce(as_values(events(20)))
    assert uses(exact.learn(30, *IDS, state="other", from_beginning=False)) == once(20)


def test_a_scorer_does_not_split_json_by_the_columns_of_the_history():
    prepare, _ = scorer_decoding(make_scoring_settings({}, columns=["a", "b"])[0], None)
    chunk = Chunk("t:0", [b'{"a":1,"b":2}', b"1,2\n"], [0, 1])
    assert prepare(chunk).payloads == [NOT_CSV, b"1,2"]


@pytest.mark.parametrize("format", ["jsonl", "avro"])
def test_the_format_of_the_topic_is_not_that_of_the_files(plain, history, format):
    (history / "a.csv").write_bytes(quoted_csv(events(10)))
    flags = *plain(AXES, 1e9), *NO_BROKER, "--format", format, "--debezium"
    assert uses(train(history, *flags)) == once(10)

    config, model = history.with_name("one.toml"), history.with_name("state") / "model.json"
    config.write_text(f'[input]\nformat = "{format}"\n[kafka]\nservers = "127.0.0.1:1"')
    scored = streamdp("predict", history, "--config", config, "--model", model)
    assert scored.stdout.count("probabilities") == 10


def test_a_history_gets_the_noise_of_the_strictest_topic(plain, history):
    (history / "a.csv").write_bytes(quoted_csv(events(10)))
    flags = history, *plain(AXES, 1e9), *NO_BROKER, "--seed", 1
    budgets = "--topic-epsilon", "a=1e8", "--topic-epsilon", "b=1"
    strict = uses(train(*flags, *budgets))
    usual = uses(train(*flags, "--epsilon", 1, "--state", history.with_name("other")))
    assert usual[10:].std() > 1
    # A noisier topic takes shorter steps, so only the proportions are alike.
    assert strict / strict.std() == pytest.approx(usual / usual.std(), abs=1e-3)


def test_passes_are_refused_before_the_history_is_read(plain, history):
    refused = streamdp("run", history, *plain(), *NO_BROKER, "--passes", 2)
    assert refused.returncode == 2 and "--passes" in refused.stderr
