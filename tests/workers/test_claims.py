"""A worker in this process, interrupted at the worst moments."""

import json
import uuid

import pytest

from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import Member
from streamdp.kafka.client.exceptions import Rebalance
from streamdp.kafka.topics.journal import Journal
from streamdp.pipeline import worker_batcher
from streamdp.workers import worker
from streamdp.workers.link import Link
from tests.workers.fleet import account, working


def doubt_the_third_claim(monkeypatch, landed, membership_ends):
    """Gives a list of the batchers that the worker makes."""
    commit, batchers, attempts = Member.commit, [], []

    def doubtful_commit(member, offsets, token):
        if list(offsets.values()) == [30]:
            attempts.append(token)
            if len(attempts) == 1:
                if landed:
                    commit(member, offsets, token)
                raise Outage("no answer")
            if membership_ends and token == attempts[0]:
                raise Rebalance("g")
        return commit(member, offsets, token)

    def new_batcher(*arguments):
        batchers.append(worker_batcher(*arguments))
        return batchers[-1]

    monkeypatch.setattr(Member, "commit", doubtful_commit)
    monkeypatch.setattr(worker, "worker_batcher", new_batcher)
    return batchers


@pytest.mark.parametrize(("landed", "membership_ends"), [(False, False), (True, True)])
def test_a_claim_in_doubt_is_repeated_or_looked_up(fleet, monkeypatch, landed, membership_ends):
    doubt_the_third_claim(monkeypatch, landed, membership_ends)
    fleet.create()
    fleet.produce(50)
    learner = fleet.learner()
    with working(fleet):
        assert account(learner, 50)["lost"] == 0
    assert fleet.spans() == {0: [(start, start + 10) for start in range(0, 50, 10)]}


def test_a_batch_whose_commit_is_refused_shows_nothing_and_is_read_again(fleet, monkeypatch):
    batchers = doubt_the_third_claim(monkeypatch, landed=False, membership_ends=True)
    fleet.create()
    fleet.produce(50)
    learner = fleet.learner()
    with working(fleet):
        assert account(learner, 50)["lost"] == 0
    assert fleet.spans() == {0: [(start, start + 10) for start in range(0, 50, 10)]}
    assert len(batchers) == 2
    messages = fleet.read(fleet.claims_topic)
    offsets = [json.loads(each.value())["offset"] for each in messages if each.value()]
    assert offsets == [0, 10, 20, 20, 30, 40, 50]  # the second 20 opens the next assignment
    standing = {message.key(): message.value() for message in messages}
    assert sum(value is not None for value in standing.values()) == 1


def test_a_claim_that_the_next_holder_may_have_missed_loses_its_batch(fleet, monkeypatch):
    commit, attempts = Member.commit, []

    def overtaken(member, offsets, token):
        attempts.append(list(offsets.values()))
        if attempts[-2:] == [[30], [30]] and attempts.count([30]) == 2:
            commit(member, offsets, uuid.uuid4().hex)
            raise Rebalance("g")
        return commit(member, offsets, token)

    monkeypatch.setattr(Member, "commit", overtaken)
    fleet.create()
    fleet.produce(50)
    learner = fleet.learner()
    with working(fleet):
        assert account(learner, 50)["lost"] == 10
    assert fleet.spans() == {0: [(0, 10), (10, 20), (30, 40), (40, 50)]}


@pytest.mark.slow
def test_a_crash_after_the_last_claim_is_counted_with_no_more_records(fleet, monkeypatch):
    send = Link.send

    def crash(link, message, spans):
        if list(spans.values()) == [(10, 20)]:
            raise RuntimeError
        return send(link, message, spans)

    monkeypatch.setattr(Link, "send", crash)
    fleet.create()
    fleet.produce(20)
    learner = fleet.learner()
    with working(fleet) as background:
        learner.until(lambda: background.failure)
    fleet.delete_group()
    with working(fleet):
        assert account(learner, 20)["lost"] == 10
    assert fleet.spans() == {0: [(0, 10)]}


def test_a_retry_sends_the_same_bytes_and_they_are_applied_once(fleet, monkeypatch):
    append, tried = Journal.append, set()

    def unacknowledged(journal, entries):
        entries = tuple(entries)
        offset = append(journal, entries)
        if b'"gradient"' in (entries[0].value or b"") and entries not in tried:
            tried.add(entries)
            raise Outage("no answer")
        return offset

    monkeypatch.setattr(Journal, "append", unacknowledged)
    fleet.create()
    fleet.produce(40)
    learner = fleet.learner()
    with working(fleet):
        assert account(learner, 40)["lost"] == 0
    written = [m.value() for m in fleet.read(fleet.updates_topic) if b'"gradient"' in m.value()]
    assert len(written) == 8 and len(set(written)) == 4
    assert learner.model()["records"] == 40
