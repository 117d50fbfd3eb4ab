"""Both sides of the privacy line in one process, for tests that look inside."""

import numpy as np

from streamdp import codec
from streamdp.config import make_settings
from streamdp.intake.records import RecordIntake
from streamdp.intake.rejections import RejectionLog
from streamdp.learning.learner import Learner
from streamdp.learning.model import Model
from streamdp.learning.recipe import Recipe
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.people import Cap, CountsInMemory
from streamdp.records.mappings import MappingDecoder
from streamdp.sources.base import Chunk


class Run:
    def __init__(self, decoder=None, header=None, keep=False, **settings):
        self.recipe = Recipe(make_settings(**{"epsilon": 1.0, "label": "y", "seed": 1} | settings))
        self.learner = Learner(self.recipe)
        self.learner.state.id = "test"
        self.learner.adopt_header(header)
        limit = self.recipe.plan.max_per_person
        cap = Cap(limit, CountsInMemory(b"key")) if limit else None
        entropy = Entropy(self.recipe.settings.privacy.seed)
        self.intake = RecordIntake(self.recipe, self.learner.brief, entropy, RejectionLog(), cap)
        self.decoder = decoder or MappingDecoder()
        self.keep, self.updates, self.documents = keep, [], []

    def feed(self, records, topic=None):
        chunk = Chunk(topic or "", records, range(len(records)), topic)
        return self._apply(self.intake.feed(chunk, self.decoder))

    def flush(self):
        return self._apply(self.intake.flush(final=True))

    def _apply(self, batches):
        for update, _ in batches:
            self.learner.apply(update)
            if self.keep:
                self.updates.append(update)
                self.documents.append(codec.encode(self.learner.document()))
        return self

    @property
    def model(self):
        return Model(self.learner.document())


def accuracy(model, records):
    answers = model._answers(records, MappingDecoder())
    return np.mean([a["prediction"] == str(r["y"]) for a, r in zip(answers, records, strict=True)])


def raw(dimensions):
    return {f"x{i}": "raw" for i in range(dimensions)}
