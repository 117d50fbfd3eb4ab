"""What crosses the privacy line: a public brief one way, noisy updates the other."""

from typing import NamedTuple

from msgspec import Struct

from streamdp.learning.encoder import Array
from streamdp.learning.encoding import Encoding
from streamdp.learning.shaping import Shaping
from streamdp.privacy.mechanisms import Noisy

MESSAGE_FORMAT = 1

# For each stream: the first offset of a batch, and the one after its last.
Spans = dict[str, tuple[int, int]]


class Stage(Struct, frozen=True):
    """What is measured on each record. The encoder and the shaping change only with the stage."""

    number: int = 0
    length: int = 0  # records in one survey; 0 once discovery is over
    vote_shapes: bool = False
    vote_names: int = 0  # how many unknown names a record may vote for
    count_unknown: bool = False
    edges: dict[
        str, Array
    ] = {}  # of each surveyed field's histogram: of its numbers, or its hashes
    find_mean: bool = False


class Stride(Struct, frozen=True):
    """How a worker steps on its own noisy sums, between two models."""

    rate: float  # how far the weights move for a sum of gradients of length 1
    momentum: float


class Training(Struct, frozen=True, omit_defaults=True):
    stage: Stage
    batch_size: int
    clip: float
    weights: Array  # the newest iterate, where gradients are taken
    shaping: Shaping | None
    settings_digest: str
    stride: Stride | None = None  # if there are workers, and they may join their batches


class Brief(NamedTuple):
    """All that the measuring side knows of the model."""

    step: int
    encoding: Encoding
    weights: Array  # the published ones, whose quality is measured
    training: Training


class Update(Struct, frozen=True, omit_defaults=True):
    """Noisy sums over one batch. A survey or a quality window rides on the batch that ends it."""

    records: int
    stage: int
    step: int  # of the weights at which the gradient was taken
    topic: str | None = None  # if it has a budget of its own
    gradient: Noisy | None = None
    survey: "Survey | None" = None
    quality: "QualityWindow | None" = None
    lost: int = 0  # offsets before this batch that a worker claimed and never sent
    midway: Array | None = None  # in a worker's round: the mean of the gradient's running sums


class Survey(Struct, frozen=True):
    records: int
    sums: dict[str, Noisy]
    names: tuple[str, ...] = ()


class QualityWindow(Struct, frozen=True):
    records: int
    sums: Noisy
    fields: tuple[str, ...]


class Message(Struct, frozen=True, kw_only=True):
    """An update on the wire, from a worker or from a record's owner."""

    format: int = MESSAGE_FORMAT
    model: str
    settings_digest: str
    epsilon: float
    delta: float
    update: Update
    spans: Spans = {}
