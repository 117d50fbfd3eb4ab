"""How the learner takes in its workers' messages, with no broker."""

import json

import pytest

from streamdp import codec
from streamdp.remote.updates import UpdateBatcher
from streamdp.schema.messages import Message
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import RejectionLog
from tests.harness import Run, raw
from tests.support import sphere
from tests.synthetic import auc_of, far_tailed, purchases


class Receiver:
    def __init__(self, **settings):
        self.sender, self.run = Run(keep=True, **settings), Run(**settings)
        self.learner = self.run.learner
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
    return Receiver(features=raw(3), batch_size=10)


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
    return {"records": 10, "stage": 0, "step": 0, "gradient": {"values": values, "std": std}}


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
        {"update": gradient([[1.0] * 4]) | {"periods": 5}},
        {"update": gradient([[1.0] * 4]) | {"topic": "unknown"}},
        {"update": gradient([[1.0] * 4]) | {"batch_size": 500}},
        {"update": gradient("text")},
        {"update": gradient({"a": 1})},
        {
            "update": gradient([[1.0] * 4])
            | {"quality": [{"records": 9, "sums": {"values": [1.0], "std": 1.0}, "fields": []}]}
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
    assert (state.iterate.steps, state.records, receiver.rejections.rejected) == (1, 10, 2)
    assert state.step == 3  # a rejected message is answered too


def test_the_well_formed_twin_of_those_messages_is_taken(receiver):
    state = receiver.take(receiver.batch(a=(0, 10)) | {"update": gradient([[1.0] * 4])})
    assert (state.iterate.steps, receiver.rejections.rejected) == (1, 0)


@pytest.fixture(scope="module")
def batches():
    """The updates of a default learner's first two batches."""
    run = Run(keep=True, epsilon=8)
    return run.learn(purchases(2000)[0]).learn(purchases(2000, seed=1)[0]).updates


def fit_of(update):
    return update["results"][-1]["fit"]


def numbers_of(update):
    return fit_of(update)["encoding"]["numbers"]


SPOILED = {
    "too few weights": lambda u: fit_of(u)["weights"][0].pop(),
    "a huge weight": lambda u: fit_of(u)["weights"][0].__setitem__(0, 1e300),
    "too few means": lambda u: fit_of(u)["means"].pop(),
    "a negative precision": lambda u: fit_of(u).update(precision=-1),
    "a precision that no scorer takes": lambda u: (
        fit_of(u).update(precision=1e-60) or u["results"][-1].update(memory=0)
    ),
    "a huge scale": lambda u: numbers_of(u)[0].update(scale=1e60),
    "a scale of 0": lambda u: numbers_of(u)[0].update(scale=0),
    "the label as a field": lambda u: numbers_of(u)[0].update(name="y"),
    "a field gone": lambda u: numbers_of(u)[0].update(name="another"),
    "a format from the future": lambda u: fit_of(u)["encoding"].update(reading=99),
    "one percentile": lambda u: fit_of(u)["percentiles"].update(age=[1.0]),
    "a doubt about no field": lambda u: fit_of(u)["notes"].update(doubts={"none": "kind"}),
    "a class without records": lambda u: fit_of(u)["notes"].update(class_shares=[1e-300, 1]),
    "no correlations": lambda u: fit_of(u)["notes"].update(correlated=["age"], correlations=None),
    "a negative memory": lambda u: u["results"][-1].update(memory=-1),
    "many results": lambda u: u.update(results=u["results"] * 3),
    "an endless batch": lambda u: u.update(batch_size=10**9),
    "a plain step": lambda u: u.update(batch_size=None, results=[], **gradient([[1.0]])),
}


@pytest.mark.parametrize("spoil", SPOILED.values(), ids=SPOILED)
def test_a_malformed_result_is_rejected_alone(batches, spoil):
    receiver = Receiver(epsilon=8)
    receiver.take(receiver.message(batches[0], {"a": (0, 2000)}))
    bad, good = (receiver.message(batches[1], {"a": (2000, 4000)}) for _ in range(2))
    spoil(bad["update"])
    state = receiver.take(bad, good)
    assert (state.records, receiver.rejections.rejected) == (4000, 1)
    assert auc_of(receiver.run.model, purchases(2000, seed=9)[0]) > 0.75


def test_an_honest_update_is_taken_however_far_out_its_numbers_lie():
    receiver = Receiver(epsilon=30, batch_size=1000)
    for at, update in enumerate(receiver.sender.learn(far_tailed(16_000)).updates):
        state = receiver.take(receiver.message(update, {str(at): (0, update.records)}))
    assert (state.records, receiver.rejections.rejected) == (16_000, 0)
    assert state.fit.percentiles["a"][-1] > 1e30


def test_the_steps_that_waited_for_discovery_come_in_one_small_message():
    receiver = Receiver(batch_size=2, step_size=0.05)
    (update,) = receiver.sender.feed(purchases(1500)[0]).updates[:1]
    message = receiver.message(update, {"a": (0, update.records)})
    state = receiver.take(message)
    assert state.iterate.steps == update.records // 2 > 400
    assert len(json.dumps(message)) < 10 * len(json.dumps(state.fit.weights.tolist()))
