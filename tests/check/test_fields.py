"""What `check` and `predict` tell the operator about fields."""

import json
import re

import pytest

from tests.support import jsonl, quoted_csv, streamdp, train
from tests.synthetic import tickets

FLAGS = ["--epsilon", 6, "--label", "y", "--seed", 1]


def table(log):
    rows = [re.split(r"\s{2,}", line.strip()) for line in log.splitlines() if line[:2] == "  "]
    return {name: rest for name, *rest in rows}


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
    data = quoted_csv([{"x": i, "y": labels[i % len(labels)]} for i in range(500)])
    checked = streamdp("check", *FLAGS, *flags, stdin=data)
    assert checked.returncode == 1 and cause in checked.stderr.splitlines()[-1]
    assert cause in streamdp("run", *FLAGS, *flags, stdin=data).stderr.splitlines()[1]


def test_a_model_from_csv_scores_json_by_the_same_rules(tmp_path):
    rows = [{"AMOUNT": f"${i % 100 * 100:,}.00", "y": int(i % 100 > 50)} for i in range(4000)]
    (model := tmp_path / "model.json").write_text(json.dumps(train(*FLAGS, stdin=quoted_csv(rows))))
    from_csv = streamdp("predict", "--model", model, stdin='AMOUNT\n"$9,500.00"\n')
    from_json = streamdp("predict", "--model", model, stdin='{"amount": "$9,500.00"}\n')
    assert (from_json.stdout, from_json.stderr) == (from_csv.stdout, "")
    assert json.loads(from_json.stdout)["probabilities"]["1"] > 0.9
    unknown = streamdp("predict", "--model", model, stdin='{"total": 1}\n' * 2)
    assert "probabilities" in unknown.stdout and unknown.stderr.count("no value in any field") == 1


def test_check_takes_fewer_records_if_they_are_long(tmp_path, monkeypatch):
    monkeypatch.setattr("streamdp.check.dry_run.SAMPLE_BYTES", 1 << 20)
    records = [{"x": i, "scan": "a" * 10_000, "y": i % 2} for i in range(1000)]
    (path := tmp_path / "long.jsonl").write_bytes(jsonl(records))
    tried = re.search(r"(\d+) of \1 records can be used", streamdp("check", *FLAGS, path).stderr)
    assert 100 < int(tried[1]) < 500
