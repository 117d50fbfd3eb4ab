"""The ways in which records reach the real learner. Each returns the bytes that it publishes."""

import pickle

import pandas as pd
from prometheus_client import CollectorRegistry, generate_latest

from streamdp import codec
from streamdp.formats.jsonl import JsonDecoder
from streamdp.http.metrics import DaemonCollector
from streamdp.http.status import DaemonStatus, Publication
from streamdp.river.classifier import DPClassifier
from streamdp.sources.base import Chunk
from streamdp.sources.flow import Flow
from streamdp.statement.facts import make_statement
from tests.harness import Run
from tests.support import jsonl

TURN = 250  # records


def one_process(records, settings, flow=Flow.BACKLOG, header=None, boundary=None):
    """It pauses for a flush at `boundary`, or else halfway. That also ends a period.

    If a topic has a budget of its own, the records come from it.
    """
    run, lines = Run(header=header, **settings), jsonl(records).splitlines()
    plan, decoder, pause = run.spec.plan, JsonDecoder(), boundary or len(lines) // 2
    topic, published = next(iter(plan.topic_epsilon), None), []

    def publish(batches):
        published.extend(codec.encode((batch, run.learner.document())) for batch in batches)

    for number in range(plan.passes):
        chunk = Chunk(f"#{number}", lines, range(len(lines)), topic)
        for part in chunk.part(0, pause), chunk.part(pause, len(lines)):
            publish(run.pipeline.feed(part, decoder, flow))
            run.clock.sleep(plan.period_seconds or 0)
            publish(run.pipeline.flush(final=False))
    publish(run.pipeline.flush(final=True))
    return [*published, *_reports(run)]


def workers(records, settings):
    """Two take turns, so that their batches overlap."""
    run, lines = Run(**settings), jsonl(records).splitlines()
    batchers, decoder, sent = [run.worker(seed) for seed in (1, 2)], JsonDecoder(), []

    def deliver(batches):
        for update, spans in batches:
            run.learner.apply(update)
            sent.append(codec.encode((update, spans)))

    for turn, start in enumerate(range(0, len(lines), TURN)):
        part = lines[start : start + TURN]
        chunk = Chunk(f"partition {turn % 2}", part, range(start, start + len(part)))
        deliver(batchers[turn % 2].feed(chunk, decoder, Flow.LIVE))
    for batcher in batchers:
        deliver(batcher.flush(final=False))
    return [*sent, *_reports(run)]


def learn_one(records, settings):
    """A record's "w" is its weight."""
    model = DPClassifier(**{"seed": 1} | settings)
    for record in records:
        model.learn_one(_features(record), record["y"], record.get("w", 1))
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


def _reports(run):
    document = codec.encode(run.learner.document())
    status = DaemonStatus(run.spec, Publication(document, updated_at=0.0))
    registry = CollectorRegistry()
    registry.register(DaemonCollector(status))
    statement = make_statement(status.publication.model, now=0)
    return [generate_latest(registry), codec.encode([statement, run.learner.state]), document]
