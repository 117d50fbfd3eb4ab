"""What `run`, `check` and `predict` tell the operator about fields."""

import json
import re

import pytest

from tests.support import jsonl, running, streamdp, train, wait_for
from tests.synthetic import purchases, tickets

FLAGS = ["--epsilon", 6, "--label", "y", "--seed", 1]


def csv(records, encoding="utf-8"):
    rows = [records[0], *(record.values() for record in records)]
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows).encode(encoding)


def verdicts(log):
    """The last that was said of each field."""
    lines = re.findall(r"fields? ('.*'): (.*)", log)
    return {name: text for names, text in lines for name in re.findall("'(.*?)'", names)}


def table(log):
    rows = [re.split(r"\s{2,}", line.strip()) for line in log.splitlines() if line[:2] == "  "]
    return {name: rest for name, *rest in rows}


def test_the_log_says_what_each_field_is_taken_for():
    records = [r | {"id": f"u-{i}", "odd": f"{i}.5 XQ"} for i, r in enumerate(tickets(12_000))]
    log = streamdp("run", *FLAGS, stdin=jsonl(records)).stderr
    said = verdicts(log)
    assert said["at"].startswith("taken for a time") and "the time of day" in said["at"]
    assert said["note"].startswith("taken for text") and said["tags"].startswith("taken for tags")
    assert said["zip"] == "taken for a number and a category"
    assert said["price"] == "taken for a number (with its absence)"
    assert said["id"].startswith("muted") and "unknown spelling" in said["odd"]
    assert "refund" not in log and log.count("taken for text") == 1


def test_the_log_tells_of_a_new_field_and_a_new_unit():
    records = purchases(15_000)[0] + purchases(20_000, 1, unit=100, device="number")[0]
    said = verdicts(streamdp("run", *FLAGS, stdin=jsonl(records)).stderr)
    assert said["amount"].startswith("rescaled") and said["device"].startswith("taken for a number")


def test_the_log_tells_of_fields_that_teach_nothing():
    odd = [
        {"day": f"{i % 12 + 1}/{i % 11 + 1}/2024", "void": "", "y": i % 2} for i in range(15_000)
    ]
    said = verdicts(streamdp("run", *FLAGS, stdin=csv(odd)).stderr)
    assert "--date-order" in said["day"] and "no clear kind" in said["void"]
    said = verdicts(streamdp("run", *FLAGS, "--date-order", "dmy", stdin=csv(odd)).stderr)
    assert said["day"].startswith("taken for a time, day first")
    said = verdicts(streamdp("run", *FLAGS, "--field", "memo=text", stdin=jsonl(odd)).stderr)
    assert "few records hold" in said["memo"]


def test_no_name_is_logged_before_it_is_published(tmp_path):
    records = [{"hiv_load": f"{i % 9 + 1},234", "y": i % 2} for i in range(3000)]
    with (log := tmp_path / "log").open("wb") as file:
        flags = [*FLAGS, "--state", tmp_path / "state", "--publish-interval", 600]
        with running("run", *flags, stderr=file) as process:
            process.stdin.write(jsonl(records) + b"junk\n" + jsonl(records))
            wait_for(lambda: "invalid JSON" in log.read_text())
    assert "hiv_load" not in log.read_text()
    assert "hiv_load" in streamdp("run", *FLAGS, stdin=jsonl(records)).stderr


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize("form", [csv, jsonl])
def test_a_mistyped_name_to_ignore_gets_the_nearest(command, form):
    data = form([{"id": f"u{i}", "x": i % 5, "y": i % 2} for i in range(3000)])
    log = streamdp(command, *FLAGS, "--ignore", "idd", stdin=data).stderr
    assert re.search("warning: .*'idd'.*'id'", log)
    assert "'id'" not in streamdp(command, *FLAGS, "--ignore", "ID", stdin=data).stderr


@pytest.mark.slow
def test_fields_beyond_the_limit_are_warned_of():
    records = [{f"f{k}": 1 for k in range(600)} | {"y": i % 200} for i in range(100)]
    flags = "--classes", ",".join(map(str, range(200))), "--stdout", "none"
    assert (
        "fields or more are left out"
        in streamdp("run", *FLAGS, *flags, stdin=jsonl(records)).stderr
    )


def test_check_lists_kinds_and_doubts_but_no_value_and_no_rare_name():
    records = tickets(1000)
    for i, record in enumerate(records):
        record |= {"id": f"u-{i}", "day": f"{i % 12 + 1}/2/2024", "size": f"{i} {'ck'[i % 2]}m"}
        record |= {"held_by_50": 1} if i < 50 else {"held_by_49": 1} if i < 99 else {}
    done = streamdp("check", *FLAGS, "--field", "NOTE=category", stdin=jsonl(records))
    rows = table(done.stderr)
    assert (done.returncode, done.stdout) == (0, "ok\n") and "not private" in done.stderr
    assert (rows["at"], rows["tags"], rows["y"]) == (["a time"], ["tags"], ["the label"])
    assert rows["NOTE"] == ["a category, as declared"] and "muted" in rows["id"][0]
    assert rows["zip"] == ["a number and a category"]
    assert "--date-order" in rows["day"][1] and "several units" in rows["size"][1]
    assert "most records lack it" in rows["held_by_50"][1]
    assert not [word for word in ("held_by_49", "refund", "u-1", "km") if word in done.stderr]


@pytest.mark.parametrize(
    ("labels", "flags", "cause"),
    [
        ([0, 1, *range(20, 40)], [], "not amounts"),
        (["t", "f"], [], "list the values in --classes"),
        (["good", "good", "fraud"], ["--classes", "good,fruad"], "check the spelling"),
    ],
)
def test_a_wrong_label_fails_the_check_and_run_names_the_cause_at_once(labels, flags, cause):
    data = csv([{"x": i, "y": labels[i % len(labels)]} for i in range(500)])
    checked = streamdp("check", *FLAGS, *flags, stdin=data)
    assert checked.returncode == 1 and cause in checked.stderr.splitlines()[-1]
    assert cause in streamdp("run", *FLAGS, *flags, stdin=data).stderr.splitlines()[1]


def test_a_model_from_csv_scores_json_by_the_same_rules(tmp_path):
    rows = [{"AMOUNT": f"${i % 100 * 100:,}.00", "y": int(i % 100 > 50)} for i in range(4000)]
    (model := tmp_path / "model.json").write_text(json.dumps(train(*FLAGS, stdin=csv(rows))))
    from_csv = streamdp("predict", "--model", model, stdin='AMOUNT\n"$9,500.00"\n')
    from_json = streamdp("predict", "--model", model, stdin='{"amount": "$9,500.00"}\n')
    assert (from_json.stdout, from_json.stderr) == (from_csv.stdout, "")
    assert json.loads(from_json.stdout)["probabilities"]["1"] > 0.9
    unknown = streamdp("predict", "--model", model, stdin='{"total": 1}\n' * 2)
    assert "probabilities" in unknown.stdout and unknown.stderr.count("no value in any field") == 1


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1251", ["Тверь", "Омск"]),
        ("shift_jis", ["東京", "表参道"]),
        ("euc_kr", ["서울", "부산"]),
    ],
)
def test_another_encoding_needs_its_flag_and_the_log_says_so(encoding, towns):
    records = [{"town": towns[i % 2], "y": i % 2} for i in range(600)]
    named = train(*FLAGS, "--encoding", encoding, stdin=csv(records, encoding))
    assert named["weights"] == train(*FLAGS, stdin=csv(records))["weights"]
    unnamed = streamdp("run", *FLAGS, stdin=csv(records, encoding))
    assert unnamed.returncode == 1 and "--encoding" in unnamed.stderr.splitlines()[-1]


@pytest.mark.parametrize("encoding", ["euc_kr", "shift_jis", "gb18030", "utf-8"])
def test_bad_bytes_take_no_other_record_with_them(encoding):
    for bad in b"\xa4\xd4", b"\x81", b"\x81\x30":
        data = b"y,town\n0,a\n1," + bad + b"\n0,b\n"
        assert train(*FLAGS, "--encoding", encoding, stdin=data)["records"] == 3


@pytest.mark.parametrize(("encoding", "cause"), [("klingon", "unknown"), ("utf-7", "convert")])
def test_an_unusable_encoding_is_refused(encoding, cause):
    done = streamdp("run", *FLAGS, "--encoding", encoding, stdin="x,y\n1,0\n")
    assert done.returncode == 2 and cause in done.stderr


def test_backslashes_before_quotes_need_the_setting_that_the_log_names():
    escaped, doubled = (
        "size,y\n" + f'"5{quote}, wide",1\nsmall,0\n' * 300 for quote in ('\\"', '""')
    )
    assert "--escape backslash" in streamdp("run", *FLAGS, stdin=escaped).stderr
    by_line = streamdp("run", *FLAGS, "--no-multiline", stdin=escaped)
    assert "set escape to backslash" in by_line.stderr
    read = train(*FLAGS, "--escape", "backslash", stdin=escaped)
    assert read["weights"] == train(*FLAGS, stdin=doubled)["weights"]
    overlong = escaped + '"' + "\\\\" * 1_100_000 + '",1\n'
    assert "longer than" in streamdp("run", *FLAGS, "--escape", "backslash", stdin=overlong).stderr
