"""A lesson that asks every query, with fixed arguments, and spends the whole budget on them."""

import json
from functools import partial

import numpy as np

from streamdp import codec
from streamdp.clock import ManualClock
from streamdp.config import make_settings
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.weights import WeightedDecoder, weighted
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.gate import Gate
from streamdp.privacy.people import CountsInMemory
from streamdp.schema.basis import Basis
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.words import LengthField, TagsField, TextField
from streamdp.schema.messages import Update
from streamdp.schema.queries import Influence, Reading
from streamdp.schema.shapes import ShapeProbe
from streamdp.schema.spec import ModelSpec
from streamdp.sensitive.batching import RecordBatcher
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import RejectionLog

FIELDS = ("x0", "x1", "x2")
NUMBERS, PROBES = tuple(map(NumberField, FIELDS)), tuple(map(ShapeProbe, FIELDS))
SPARSE = HashedField("ward", 8), TextField("note", 16), LengthField("note"), TagsField("tags", 8)
BALLOT = 4  # how many names a record may vote for
BATCH, STRETCH, CUT = 16, 8, 5  # the two sides of the cut are asked apart
STEPS = 3
FAR = 1e15  # a whole number, so that ±FAR differ in their remainders too
SHARE = 1 / (15 + 2 * STEPS)


def spec_of(settings):
    return ModelSpec(make_settings(**{"label": "y"} | settings))


class Questions:
    """Each weight is about `size`. The steps ask for `greed` times what is left for them."""

    def __init__(self, spec, answers, held, topic, *, fields=NUMBERS, size=0.0, greed=1.0):
        self._spec, self._answers, self._held, self._greed = spec, answers, held, greed
        self._encoding = encoding = Encoding([*fields, *SPARSE], reading=2)
        self._trends = np.array([encoding.terms_of(field)[0] for field in fields])
        self._weights = size * np.random.default_rng(0).normal(size=(spec.rows, encoding.size))
        gains, means = np.ones(encoding.size), np.zeros(encoding.size)
        gains[self._trends], means[encoding.terms_of(SPARSE[0])] = 10, 0.1
        self._basis = Basis(means, (), gains, *np.ones((2, encoding.size)))
        self.stop, self.is_over = STRETCH, False

    def is_due(self, *, overdue):
        return False

    def advance(self, *, closing, final=False):
        held = self._held
        if held.size > held.stretch_start and self._spec.plan.finds_names:
            stretch = held.records(held.stretch_start)
            self._answers += stretch.vote(SHARE, BALLOT), stretch.vote(SHARE / 2, None)
            self._answers.append(stretch.vote(SHARE / 2, BALLOT, for_holders=True))
        held.read_by(Reading(self._encoding, PROBES))
        if not closing and held.size < BATCH:
            held.end_stretch()
            held.read_by(Reading(Encoding(reading=2)))  # so the next stretch is read twice too
            self.stop += STRETCH
            return None
        for records in held.records().part(0, CUT), held.records(CUT):
            self._answers += [*self._of_fields(records), *self._of_a_model(records)]
        self.is_over = True
        return Update(held.size, 0, 0)

    def _of_fields(self, records):
        yield records.class_counts(SHARE)
        yield records.unknown_counts(SHARE)
        yield records.remainders(NUMBERS, SHARE)
        yield records.histograms(dict.fromkeys(NUMBERS, np.zeros(1)), SHARE)
        yield records.matches(dict.fromkeys(NUMBERS, np.array([-FAR, FAR])), SHARE)
        yield records.shapes(PROBES, SHARE)
        yield records.magnitudes(NUMBERS, SHARE)
        yield records.means(self._encoding, self._trends, 1.0, SHARE)
        yield records.products(self._encoding, self._basis, self._trends[:2], SHARE)

    def _of_a_model(self, records):
        encoding, weights, rows = self._encoding, self._weights, self._spec.rows
        influence = Influence(abs(weights[0, 0]), abs(weights[0]))
        scored = records.scored(encoding, weights, influence)
        yield scored.misfit(SHARE)
        yield scored.overconfidence(SHARE, np.ones(rows))
        yield scored.code_errors(NUMBERS, SHARE)
        yield scored.pair_errors(self._basis, self._trends, SHARE)
        yield scored.scores(cut=0.5 if records.size > CUT else None)
        yield scored.tally(20.0 * (np.arange(rows) == rows - 1))  # sure of the last class
        design = records.design(encoding, weights, self._basis)
        for _ in range(STEPS):
            yield design.gradient(weights, 0.5, SHARE * self._greed, SHARE)
        if self._spec.plain:
            yield records.plain_gradient(encoding, weights, None)


def ask(records, settings, boundary=None, **choices):
    """A driver. A record may be a line, and its "w" is its weight. A period ends at `boundary`."""
    spec, clock, answers = spec_of(settings), ManualClock(), []
    plan, decoder = spec.plan, WeightedDecoder(JsonDecoder())
    gate = Gate(plan, CountsInMemory(b"key"), None, clock) if plan.counts_keys else None
    lesson = partial(Questions, spec, answers, **choices)
    batcher = RecordBatcher(spec, lesson, Entropy(1), RejectionLog(), clock, gate)
    payloads, topic = list(map(_payload, records)), next(iter(plan.topic_epsilon), None)
    for number in range(plan.passes):
        chunk = Chunk(f"#{number}", payloads, range(len(payloads)), topic)
        if boundary:
            answers += batcher.feed(chunk.part(0, boundary), decoder)
            clock.sleep(plan.period_seconds)
            answers += batcher.flush(final=True)
        answers += batcher.feed(chunk.part(boundary or 0, len(payloads)), decoder)
    answers += batcher.flush(final=True)
    return [codec.encode(answers)]


def _payload(record):
    if isinstance(record, bytes):
        return record
    line = json.dumps({name: value for name, value in record.items() if name != "w"}).encode()
    return weighted(line, record.get("w", 1))
