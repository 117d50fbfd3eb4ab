import pytest

from tests.support import streamdp


@pytest.mark.parametrize("command", ["worker", "run"])
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--model-topic m --person id --max-per-person 2", "--person cannot be combined"),
        ("--model-topic m --passes 2", "--passes cannot be combined"),
        ("--model-topic t", "a topic of their own"),
        ("", "--model-topic"),
    ],
)
def test_settings_that_workers_cannot_keep_are_refused(command, flags, words):
    usual = "--epsilon 1 --label y --kafka 127.0.0.1:1 --topic t --group g --updates-topic u"
    done = streamdp(command, *usual.split(), *flags.split())
    assert done.returncode == 2 and words in done.stderr


def test_workers_are_refused_a_change_stream():
    flags = ["--epsilon", 1, "--label", "y", "--kafka", "127.0.0.1:1", "--topic", "t", "--debezium"]
    done = streamdp("worker", *flags, "--group", "g", "--model-topic", "m", "--updates-topic", "u")
    assert done.returncode == 2 and "--new-records" in done.stderr
