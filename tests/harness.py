"""Both sides of the privacy line in one process, for tests that look inside."""

import numpy as np

from streamdp import codec
from streamdp.clock import ManualClock
from streamdp.config import make_settings
from streamdp.formats.mappings import MappingDecoder
from streamdp.lineage.live_change import go_on
from streamdp.pipeline import memory_pipeline, worker_batcher
from streamdp.privacy.entropy import Entropy
from streamdp.schema.document import Document
from streamdp.schema.fixed_settings import differences
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.answers import Answerer
from streamdp.scoring.model import Model
from streamdp.settings import ScoringSettings
from streamdp.sources.base import Chunk
from streamdp.sources.flow import Flow
from streamdp.sources.rejections import RejectionLog
from streamdp.training.learner import Learner
from streamdp.training.state import LearnerState


class Run:
    def __init__(self, decoder=None, header=None, keep=False, **settings):
        self._settings = {"epsilon": 1.0, "label": "y", "seed": 1} | settings
        self.spec = ModelSpec(make_settings(**self._settings))
        self.learner = Learner(self.spec)
        self.learner.state.id = "test"
        self.clock = ManualClock()
        self.pipeline = memory_pipeline(self.learner, self.clock)
        self.learner.adopt_header(header)
        self.decoder = decoder or MappingDecoder()
        self.keep, self.updates, self.documents = keep, [], []
        self._published = None

    def feed(self, records, topic=None, flow=Flow.BACKLOG):
        chunk = Chunk(topic or "", records, range(len(records)), topic)
        return self._note(self.pipeline.feed(chunk, self.decoder, flow))

    def live(self, records, topic=None):
        return self.feed(records, topic, Flow.LIVE)

    def learn(self, records):
        """As from a file."""
        return self.feed(records).flush()

    def flush(self):
        return self._note(self.pipeline.flush(final=True))

    def restart(self, **changes):
        """Only the stored state is kept, as when the process ends."""
        self._settings |= changes
        before, self.spec = self.spec, ModelSpec(make_settings(**self._settings))
        stored = codec.decode(codec.encode(self.learner.state), LearnerState)
        self.learner = Learner(self.spec, stored)
        self.learner.resume()
        if differences(self.spec.fixed, before.fixed):
            go_on(self.learner, before, stored.periods)
        self.pipeline = memory_pipeline(self.learner)
        return self

    def worker(self, seed=1, among=1):
        noise, rejections = Entropy(seed), RejectionLog()
        return worker_batcher(self.spec, self._document, noise, rejections, self.clock, among)

    def _document(self):
        if self._published is None or self._published.step != self.learner.state.step:
            self._published = codec.decode(codec.encode(self.learner.document()), Document)
        return self._published

    def _note(self, batches):
        for update, _ in batches:
            if self.keep:
                self.updates.append(update)
                self.documents.append(codec.encode(self.learner.document()))
        return self

    def share_out(self, records, workers, turn=200, flow=Flow.LIVE):
        """Workers take turns, and see each new model at once."""
        seeds = range(first := workers * self._settings["seed"], first + workers)
        batchers = [self.worker(seed, workers) for seed in seeds]
        for number, start in enumerate(range(0, len(records), turn)):
            part = records[start : start + turn]
            chunk = Chunk("", part, range(len(part)))
            self._apply(batchers[number % workers].feed(chunk, self.decoder, flow))
        for batcher in batchers:
            self._apply(batcher.flush(final=False))
        return self

    def _apply(self, batches):
        for update, _ in batches:
            self.learner.apply(update)

    @property
    def model(self):
        return Model(self.learner.document())


def answers(model, records):
    return Answerer(model._document, ScoringSettings()).many(records, MappingDecoder())


def accuracy(model, records):
    pairs = zip(answers(model, records), records, strict=True)
    return np.mean([answer["prediction"] == str(record["y"]) for answer, record in pairs])


def raw(dimensions):
    return {f"x{i}": "raw" for i in range(dimensions)}


def taught(model, records):
    for record in records:
        model.learn_one({key: value for key, value in record.items() if key != "y"}, record["y"])
    return model
