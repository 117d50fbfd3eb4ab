"""Estimates the peak memory of `streamdp run` from a model's shape. See docs/benchmarks.md."""

import math

from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import DenseField, SparseField
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.encoder import Encoder

MB = 1 << 20
PROGRAM, HTTP, KAFKA = 54 * MB, 25 * MB, 60 * MB  # libraries, caches and input that waits
SQLITE_CACHE = 64 * MB
FLOAT, PYTHON_FLOAT, WRITTEN_FLOAT = 8, 32, 21  # bytes in an array, in a list and in JSON
BINS = 110  # in the histogram of a surveyed field
WORDS = 100  # in one text or list of tags, which no setting tells


def peak_megabytes(spec: ModelSpec, encoding: Encoding, *, stored: bool) -> int:
    """Estimate the peak memory of a run. `stored` is whether it has a state folder."""
    settings, terms = spec.settings, encoding.size
    weights, bins = spec.rows * terms, BINS * len(encoding.names_to_scale)
    program = PROGRAM + HTTP * bool(settings.service.listen) + KAFKA * bool(settings.kafka.servers)

    # One ring buffer holds the last batches' exact sums, and another their noisy estimates.
    takes_records = not (spec.local or settings.kafka.updates_topic)
    ring = FLOAT * spec.bands * weights * takes_records
    rings = 2 * ring * (1 + len(spec.plan.topic_epsilon))
    # The iterate, its velocity, its average and the published weights, before and after a step;
    # and the gradient on its way. A term has a name, an index, a gain and an account of its noise.
    model = 16 * FLOAT * weights + 900 * terms + 8 * FLOAT * bins

    document = WRITTEN_FLOAT * (2 * weights + 3 * terms + bins)
    state = document + WRITTEN_FLOAT * (3 * weights + 8 * terms + 3 * bins)
    kept = document + stored * (state + min(SQLITE_CACHE, 2 * state))
    # A new checkpoint is encoded, and SQLite copies it twice.
    writing = PYTHON_FLOAT * 2 * weights + 2 * document + stored * 4 * state
    # A ring is copied when the terms change. These three phases never overlap, but the allocator
    # keeps a part of what each has freed.
    phases = writing, ring, _slice_bytes(spec, encoding)
    transient = (max(phases) + sum(phases)) // 2
    return 10 * math.ceil((program + rings + model + kept + transient) / MB / 10)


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
