"""Both sides of the privacy line in one process, for tests that look inside."""

import numpy as np

from streamdp import codec
from streamdp.clock import SYSTEM_CLOCK, ManualClock
from streamdp.config import make_settings
from streamdp.formats.mappings import MappingDecoder
from streamdp.pipeline import WorkerPipeline, memory_pipeline
from streamdp.privacy.entropy import Entropy
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.answers import Answerer
from streamdp.scoring.model import Model
from streamdp.settings import ScoringSettings
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import RejectionLog
from streamdp.training.lead import needs_leader
from streamdp.training.learner import Learner, LearnerState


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

    def feed(self, records, topic=None):
        chunk = Chunk(topic or "", records, range(len(records)), topic)
        return self._note(self.pipeline.feed(chunk, self.decoder))

    def flush(self):
        return self._note(self.pipeline.flush(final=True))

    def restart(self, **changes):
        """Only the stored state is kept, as when the process ends."""
        self._settings |= changes
        self.spec = ModelSpec(make_settings(**self._settings))
        stored = codec.decode(codec.encode(self.learner.state), LearnerState)
        self.learner = Learner(self.spec, stored)
        self.learner.resume()
        self.pipeline = memory_pipeline(self.learner)
        return self

    def worker(self, share=1.0, seed=1, clock=SYSTEM_CLOCK):
        model = self.learner.document
        return WorkerPipeline(self.spec, model, share, Entropy(seed), RejectionLog(), clock)

    def _note(self, batches):
        for update, _ in batches:
            if self.keep:
                self.updates.append(update)
                self.documents.append(codec.encode(self.learner.document()))
        return self

    def share_out(self, records, workers, turn=200):
        """Workers take turns, once the first has led the way, and see each new model at once."""
        seeds = range(first := workers * self._settings["seed"], first + workers)
        pipelines = [self.worker(1 / workers, seed, ManualClock()) for seed in seeds]
        for number, start in enumerate(range(0, len(records), turn)):
            chosen = pipelines[0 if needs_leader(self.learner.document()) else number % workers]
            part = records[start : start + turn]
            self._apply(chosen.feed(Chunk("", part, range(len(part))), self.decoder))
            for pipeline in pipelines:
                if pipeline.rounds.due:
                    self._apply(pipeline.rounds.end())
        for pipeline in pipelines:
            self._apply(pipeline.flush())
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
