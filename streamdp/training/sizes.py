"""How many records a batch holds. All of it follows from settings and noisy values."""

import math

from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import DenseField, SparseField
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Records
from streamdp.schema.spec import ModelSpec

LARGEST_BATCH = 300_000
BATCH_BYTES = 250 << 20
# At the usual noise: the first batch of a live stream, and the stretch that is inspected at once.
FIRST_BATCH, STRETCH = 750, 8192
# A batch that is worth using has so many records, and so many outside the commonest class.
WORTH_USING, FEWEST_RARER = 600, 100
RAREST_SHARE = 0.005  # a rarer class would make the batch wait too long
WORDS = 20  # in a text or a list of tags, until they are counted
REMEMBERED_BATCHES = 8  # of the largest size
# With more records outside the commonest class than this, times the noise squared, the chance of
# which records came outweighs the noise.
CHANCE_RECORDS = 160


def bytes_for_record(spec: ModelSpec, encoding: Encoding) -> int:
    """In a held batch: its cells, its row on the grid, and a few numbers for each class."""
    dense = sum(terms.stop - terms.start for *_, terms in encoding.sections(DenseField))
    sparse = [field for field in encoding.of(SparseField) if not field.is_muted]
    lengths = {f.name: getattr(f, "centre", WORDS) for f in encoding.fields if f.derived}
    items = sum(math.ceil(1.5 * lengths.get(f.name, WORDS)) for f in sparse if f.many)
    cells = 8 * (len(encoding.read_fields) + items)
    return (
        100 + cells + 2 * (dense + len(encoding.pairs)) + 4 * (len(sparse) + items) + 20 * spec.rows
    )


def largest_batch(spec: ModelSpec, encoding: Encoding) -> int:
    learning = spec.settings.learning
    fitting = max(1, BATCH_BYTES // bytes_for_record(spec, encoding))
    return learning.batch_size or min(learning.max_batch_size or LARGEST_BATCH, fitting)


def first_batch(spec: ModelSpec, encoding: Encoding, topic: str | None = None) -> int:
    usual = min(spec.slots_for(FIRST_BATCH, topic), largest_batch(spec, encoding))
    return spec.settings.learning.batch_size or usual


def smallest_batch(spec: ModelSpec, fit: Fit, topic: str | None = None) -> int:
    """The fewest records that are worth using."""
    if not fit.precision:
        return first_batch(spec, fit.encoding, topic)
    usual = max(WORTH_USING, math.ceil(FEWEST_RARER / max(fit.rarer_share, RAREST_SHARE)))
    return min(spec.slots_for(usual, topic), largest_batch(spec, fit.encoding))


def stretch(spec: ModelSpec, topic: str | None = None) -> int:
    return min(max(STRETCH, spec.slots_for(STRETCH, topic)), 8 * STRETCH)


def precision_of(fit: Fit, records: Records) -> float:
    """The inverse variance of a mean gradient, but for a constant. 0 if no record seems usable."""
    usable, rarer = records.size * fit.usable_share, records.size * fit.rarer_share
    if usable < min(records.size / 2, 40 * records.noise):
        return 0.0
    # Records of one class teach nothing, however many they are.
    telling = (rarer / (rarer + 10 * records.noise)) ** 2
    return float(telling * usable**2 / (records.noise**2 + rarer / CHANCE_RECORDS))


def longest_memory(spec: ModelSpec, fit: Fit) -> float:
    size = largest_batch(spec, fit.encoding)
    noise = spec.plan.noise_multiplier**2 + size * fit.rarer_share / CHANCE_RECORDS
    return max(REMEMBERED_BATCHES, LARGEST_BATCH / size) * size**2 / noise
