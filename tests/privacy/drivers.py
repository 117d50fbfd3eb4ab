"""The ways in which records reach a lane. Each returns the bytes that it publishes."""

import pickle

import pandas as pd

from streamdp import codec
from streamdp.intake.records import PassesIntake, RecordIntake
from streamdp.intake.rejections import RejectionLog
from streamdp.privacy.entropy import Entropy
from streamdp.records.jsonl import JsonDecoder
from streamdp.river.classifier import DPClassifier
from streamdp.sources.base import Chunk
from streamdp.workers.rounds import Rounds
from streamdp.workers.turns import takes_turns
from tests.harness import Run
from tests.support import jsonl

TURN = 256  # records


def one_process(records, settings):
    """If a topic has a budget of its own, the records come from it."""
    run, lines = Run(**settings), jsonl(records).splitlines()
    plan, decoder, intake = run.recipe.plan, JsonDecoder(), run.intake
    if plan.passes > 1:
        intake = PassesIntake(lambda: _intake(run, run.learner.brief))
    topic, sent = next(iter(plan.topic_epsilon), None), []
    for number in range(plan.passes):
        chunk = Chunk(f"#{number}", lines, range(len(lines)), topic)
        sent += _deliver(run, intake.feed(chunk, decoder))
    sent += _deliver(run, intake.flush(final=True))
    return [*sent, codec.encode(run.learner.document())]


def workers(records, settings):
    """The first of two discovers alone. Then they alternate, and their rounds overlap."""
    run, lines = Run(**settings), jsonl(records).splitlines()
    assert run.recipe.in_rounds
    rounds = [Rounds(run.recipe, run.learner.document, share=0.5) for _ in range(2)]
    intakes = [_intake(run, own.brief) for own in rounds]
    decoder, offsets, sent = JsonDecoder(), [0, 0], []
    for turn, start in enumerate(range(0, len(lines), TURN)):
        worker = 0 if takes_turns(run.learner.document()) else turn % 2
        part, offset = lines[start : start + TURN], offsets[worker]
        offsets[worker] += len(part)
        chunk = Chunk(f"partition {worker}", part, range(offset, offsets[worker]))
        sent += _deliver(run, rounds[worker].add(intakes[worker].feed(chunk, decoder)))
    for own in rounds:
        sent += _deliver(run, own.end())
    return [*sent, codec.encode(run.learner.document())]


def learn_many(records, settings, make_frame=pd.DataFrame):
    model = DPClassifier(**{"seed": 1} | settings)
    rows = [{name: value for name, value in r.items() if name != "y"} for r in records]
    model.learn_many(make_frame(rows), pd.Series([record["y"] for record in records]))
    model.flush()
    return [pickle.dumps(model), codec.encode(model.to_model()._document)]


def _intake(run, brief):
    return RecordIntake(run.recipe, brief, Entropy(1), RejectionLog())


def _deliver(run, batches):
    for update, spans in batches:
        run.learner.apply(update)
        yield codec.encode((update, spans))
