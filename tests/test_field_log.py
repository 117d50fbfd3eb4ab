"""What `run` tells the operator about fields."""

import re

import pytest

from tests.support import jsonl, quoted_csv, running, streamdp, wait_for
from tests.synthetic import purchases, tickets

FLAGS = ["--epsilon", 6, "--label", "y", "--seed", 1]


def verdicts(log):
    """The last that was said of each field."""
    lines = re.findall(r"fields? ('.*'): (.*)", log)
    return {name: text for names, text in lines for name in re.findall("'(.*?)'", names)}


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


@pytest.mark.slow
def test_the_log_tells_of_fields_that_teach_nothing():
    odd = [
        {"day": f"{i % 12 + 1}/{i % 11 + 1}/2024", "void": "", "y": i % 2} for i in range(15_000)
    ]
    said = verdicts(streamdp("run", *FLAGS, stdin=quoted_csv(odd)).stderr)
    assert "--date-order" in said["day"] and "no clear kind" in said["void"]
    said = verdicts(streamdp("run", *FLAGS, "--date-order", "dmy", stdin=quoted_csv(odd)).stderr)
    assert said["day"].startswith("taken for a time, day first")
    said = verdicts(streamdp("run", *FLAGS, "--field", "memo=text", stdin=jsonl(odd)).stderr)
    assert said["memo"] == "few records hold a value"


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
@pytest.mark.parametrize("form", [quoted_csv, jsonl])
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
