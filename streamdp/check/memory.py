"""Estimates the peak memory of `streamdp run` from a model's shape. See docs/benchmarks.md."""

import math

from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import DenseField, SparseField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.words import LengthField
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.encoder import Encoder
from streamdp.training import sizes

MB = 1 << 20
PROGRAM, HTTP, KAFKA = 54 * MB, 25 * MB, 60 * MB  # libraries, caches and input that waits
SQLITE_CACHE = 64 * MB
FLOAT, PYTHON_FLOAT, WRITTEN_FLOAT = 8, 32, 21  # bytes in an array, in a list and in JSON
RAW_VALUE, RAW_WORD = 32, 8  # bytes as it arrived, and for a value the cells that probe its kind
SLACK = 1.15  # the allocator's, around a batch's many arrays
WORDS = 100  # in one text or list of tags, which no setting tells


def peak_megabytes(spec: ModelSpec, encoding: Encoding, *, stored: bool) -> int:
    """Estimate the peak memory of a run. `stored` is whether it has a state folder."""
    settings, terms = spec.settings, encoding.size
    if settings.features is None and HashedField not in map(type, encoding.fields):
        terms += spec.buckets  # which the fields share while their kinds are in doubt
    weights = spec.rows * terms
    program = PROGRAM + HTTP * bool(settings.service.listen) + KAFKA * bool(settings.kafka.servers)
    # The weights before and after a batch, and those on the way. A term has a name and an index.
    model = 16 * FLOAT * weights + 900 * terms

    document = WRITTEN_FLOAT * ((1 + spec.plain) * weights + 3 * terms)
    state = document + WRITTEN_FLOAT * ((1 + 2 * spec.plain) * weights + 2 * terms)
    kept = document + stored * (state + min(SQLITE_CACHE, 2 * state))
    # A new checkpoint is encoded, and SQLite copies it twice.
    writing = PYTHON_FLOAT * 2 * weights + 2 * document + stored * 4 * state

    takes_records = not (spec.local or settings.kafka.updates_topic)
    budgets = takes_records * (1 + len(spec.plan.topic_epsilon))
    # Plain steps keep their last exact sums in one ring buffer, and the noisy ones in another.
    ring = FLOAT * spec.bands * weights * spec.plain
    held = budgets * (2 * ring + _batch_bytes(spec, encoding))
    # A ring is copied when the terms change. These three phases never overlap, but the allocator
    # keeps a part of what each has freed.
    phases = writing, ring * takes_records, _slice_bytes(spec, encoding)
    transient = (max(phases) + sum(phases)) // 2
    return 10 * math.ceil((program + model + kept + held + transient) / MB / 10)


def _batch_bytes(spec: ModelSpec, encoding: Encoding) -> int:
    """The largest batch. Its newest stretch is kept raw too."""
    fields = (LengthField(f.name, WORDS) if type(f) is LengthField else f for f in encoding.fields)
    each, stretch = sizes.bytes_for_record(spec, wordy := Encoding(fields)), sizes.stretch(spec)
    window = min(stretch, sizes.BATCH_BYTES // each)
    slots = window if spec.plain else sizes.largest_batch(spec, wordy)
    raw = RAW_VALUE * len(encoding.names) + RAW_WORD * WORDS * len(encoding.of(LengthField))
    return math.ceil(SLACK * slots * each) + min(slots, stretch) * raw


def _slice_bytes(spec: ModelSpec, encoding: Encoding) -> int:
    """Estimate the memory for the records that are processed together, once batches have grown."""
    dense = sum(terms.stop - terms.start for *_, terms in encoding.sections(DenseField))
    entries = sum(WORDS if field.many else 1 for field in encoding.of(SparseField))
    words = WORDS * sum(field.many for field in encoding.fields)
    parsed = 60 * (len(encoding.names) + words) + 2 * FLOAT * len(encoding.read_fields)
    terms = 20 * dense + FLOAT * (6 + 2 * spec.rows) * entries + 6 * FLOAT * spec.rows
    return Encoder(encoding).slice_length(spec.rows) * (parsed + terms)


def describe(spec: ModelSpec, encoding: Encoding, *, stored: bool) -> str:
    megabytes, weights = peak_megabytes(spec, encoding, stored=stored), spec.rows * encoding.size
    proviso = f", if no text has over {WORDS} words" * any(field.many for field in encoding.fields)
    return (
        f"a run needs up to about {megabytes:,} MB of memory for {weights:,} weights, "
        f"{'with' if stored else 'without'} a state folder{proviso}"
    )
