"""How the learner takes in its workers' messages, with no broker."""

import json

import pytest

from streamdp import codec
from streamdp.remote.updates import UpdateBatcher
from streamdp.schema.messages import Message
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import RejectionLog
from streamdp.training.learner import LearnerState
from tests.harness import Run, raw
from tests.support import sphere


class Receiver:
    def __init__(self, **settings):
        self.sender = Run(keep=True, batch_size=10, **settings)
        self.learner = Run(batch_size=10, **settings).learner
        self.offsets, self.rejections = {}, RejectionLog()
        self.batcher = UpdateBatcher(self.learner, self.offsets, self.rejections)

    def message(self, update, spans):
        spec = self.sender.spec
        message = Message(
            model="test",
            settings_digest=spec.digest,
            epsilon=spec.plan.epsilon,
            delta=spec.plan.delta,
            update=update,
            spans=spans,
        )
        return json.loads(codec.encode(message))

    def batch(self, **spans):
        return self.message(self.sender.feed(sphere(10)).updates[-1], spans)

    def take(self, *messages):
        payloads = [m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
        chunk = Chunk("updates:0", payloads, range(len(payloads)), "updates")
        for update, spans in self.batcher.feed(chunk, None):
            self.learner.apply(update)
            self.offsets.update({stream: end for stream, (_, end) in spans.items()})
        return self.learner.state


@pytest.fixture
def receiver():
    return Receiver(features=raw(3))


def test_copies_and_late_sums_are_dropped_and_gaps_are_counted(receiver):
    first = receiver.batch(a=(5, 10), b=(0, 5))
    late = receiver.batch(a=(10, 15), b=(5, 10))
    state = receiver.take(
        first, first, receiver.batch(a=(15, 25)), late, receiver.batch(b=(10, 20))
    )
    assert (state.step, state.records, state.lost) == (3, 30, 10)
    assert receiver.rejections.rejected == 0


def test_a_sum_for_another_model_moves_no_weight(receiver):
    state = receiver.take(receiver.batch(a=(0, 10)) | {"model": "another"})
    assert state.records == 10 and not receiver.learner.weights.any()


def gradient(values, std=1.0):
    return {"records": 10, "stage": 1, "step": 0, "gradient": {"values": values, "std": std}}


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"settings_digest": "another"},
        {"epsilon": 2.0},
        {"spans": {}},
        {"spans": {"a": [0, 9]}},
        {"spans": {"a": [30, 20], "b": [0, 50]}},
        {"spans": {"updates:0": [0, 10]}},
        {"update": gradient([[1.0]])},
        {"update": gradient([[1e308] * 4])},
        {"update": gradient([[1.0] * 4], std=0.0)},
        {"update": gradient("text")},
        {"update": gradient({"a": 1})},
        {
            "update": gradient([[1.0] * 4])
            | {"quality": {"records": 9, "sums": {"values": [1.0], "std": 1.0}, "fields": []}}
        },
        *(
            {"update": gradient([[1.0] * 4]) | {"scores": {"records": 9, "sums": sums}}}
            for sums in ({"values": [[1.0]], "std": 1}, {"values": [[1e9] * 28] * 2, "std": 1})
        ),
    ],
    ids=str,
)
def test_a_malformed_message_is_rejected_alone(receiver, change):
    good = receiver.batch(a=(0, 10))
    state = receiver.take(good | change, b"\xff{", good)
    assert (state.parameters.iterates.steps, state.records, receiver.rejections.rejected) == (
        1,
        10,
        2,
    )
    assert state.step == 3  # a rejected message is answered too


@pytest.fixture(scope="module")
def settled():
    """A learner's stored state after discovery, and the update that comes next."""
    sender = Receiver(epsilon=8).sender
    sender.keep = False
    state = codec.encode(sender.feed(sphere(8500)).learner.state)
    sender.keep = True
    return state, sender.feed(sphere(5)).flush().updates[-1]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda update: update["survey"]["sums"].update(other={"values": [1.0], "std": 1.0}),
        lambda update: update["survey"]["sums"].pop("mean"),
        lambda update: update["survey"]["sums"]["pairs"].update(values=[[1.0]]),
        lambda update: update["survey"]["sums"]["mean"].update(std=1e200),
        lambda update: update["survey"]["sums"]["mean"]["values"][0].__setitem__(0, 1e20),
        lambda update: update["survey"].update(records=-(10**12)),
        lambda update: update["feedback"]["sums"].update(std=1e-200),
        lambda update: update["feedback"]["sums"].update(values=[1.0]),
        lambda update: update.update(share=0.0),
    ],
)
def test_a_malformed_survey_or_feedback_is_rejected_alone(settled, spoil):
    receiver, (stored, last) = Receiver(epsilon=8), settled
    receiver.learner.state = codec.decode(stored, LearnerState)
    assert receiver.learner.state.discovery.stage.settled
    bad, good = (receiver.message(last, {"a": (0, 10)}) for _ in range(2))
    spoil(bad["update"])
    state = receiver.take(bad, good)
    assert (state.records, receiver.rejections.rejected) == (8505, 1)
