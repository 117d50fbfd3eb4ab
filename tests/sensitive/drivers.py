"""The ways in which records reach a privatizer. Each returns the bytes that it publishes."""

import pickle

import pandas as pd
from prometheus_client import CollectorRegistry, generate_latest

from streamdp import codec
from streamdp.formats.jsonl import JsonDecoder
from streamdp.http.metrics import DaemonCollector
from streamdp.http.status import DaemonStatus, Publication
from streamdp.river.classifier import DPClassifier
from streamdp.sources.base import Chunk
from streamdp.statement.facts import make_statement
from streamdp.training.lead import needs_leader
from streamdp.training.tuning import uses_rounds
from tests.harness import Run
from tests.support import jsonl

TURN = 256  # records


def one_process(records, settings):
    """If a topic has a budget of its own, the records come from it."""
    run, lines = Run(**settings), jsonl(records).splitlines()
    plan, decoder = run.spec.plan, JsonDecoder()
    topic, sent = next(iter(plan.topic_epsilon), None), []
    for number in range(plan.passes):
        chunk = Chunk(f"#{number}", lines, range(len(lines)), topic)
        sent += map(codec.encode, run.pipeline.feed(chunk, decoder))
    sent += map(codec.encode, run.pipeline.flush(final=True))
    return [*sent, codec.encode(run.learner.document())]


def in_periods(records, settings, boundary):
    """The first period ends in a pause after so many records."""
    run, lines = Run(JsonDecoder(), keep=True, **settings), jsonl(records).splitlines()
    run.feed(lines[:boundary]).clock.sleep(run.spec.plan.period_seconds)
    run.flush().feed(lines[boundary:]).flush()
    return [codec.encode(run.updates), *run.documents]


def workers(records, settings):
    """The first of two discovers alone. Then they alternate, and their rounds overlap."""
    run, lines = Run(**settings), jsonl(records).splitlines()
    assert uses_rounds(run.spec.settings) != ("step_size" in settings)
    pipelines = [run.worker(share=0.5) for _ in range(2)]
    decoder, offsets, sent = JsonDecoder(), [0, 0], []
    for turn, start in enumerate(range(0, len(lines), TURN)):
        worker = 0 if needs_leader(run.learner.document()) else turn % 2
        part, offset = lines[start : start + TURN], offsets[worker]
        offsets[worker] += len(part)
        chunk = Chunk(f"partition {worker}", part, range(offset, offsets[worker]))
        sent += _deliver(run, pipelines[worker].feed(chunk, decoder))
    for pipeline in pipelines:
        sent += _deliver(run, pipeline.rounds.end())
    return [*sent, codec.encode(run.learner.document())]


def learn_one(records, settings, flush_after=()):
    """A record's "w" is its weight."""
    model = DPClassifier(**{"seed": 1} | settings)
    for count, record in enumerate(records, 1):
        weight = {"w": record["w"]} if "w" in record else {}
        model.learn_one(_features(record), record["y"], **weight)
        for _ in range(flush_after.count(count)):
            model.flush()
    return _flushed(model)


def learn_many(records, settings, make_frame=pd.DataFrame, make_weights=pd.Series):
    model = DPClassifier(**{"seed": 1} | settings)
    rows, labels = list(map(_features, records)), [record["y"] for record in records]
    weights = make_weights([record.get("w", 1) for record in records])
    model.learn_many(make_frame(rows), pd.Series(labels), weights)
    return _flushed(model)


def _features(record):
    return {name: value for name, value in record.items() if name not in ("y", "w")}


def _flushed(model):
    model.flush()
    return [pickle.dumps(model), codec.encode(model.to_model()._document)]


def _deliver(run, batches):
    for update, spans in batches:
        run.learner.apply(update)
        yield codec.encode((update, spans))


def every_step(records, options):
    run = Run(JsonDecoder(), keep=True, **options).feed(jsonl(records).splitlines()).flush()
    return list(everything_published(run))


def everything_published(run):
    for document in run.documents:
        status = DaemonStatus(run.spec, Publication(document, updated_at=0.0))
        registry = CollectorRegistry()
        registry.register(DaemonCollector(status))
        statement = make_statement(run.spec, status.publication.model, now=0)
        yield document + generate_latest(registry) + codec.encode(statement)
    yield codec.encode([run.updates, run.learner.state])
