"""What a model publishes for those who learn for it, and the noisy updates that they send back."""

from msgspec import Struct

from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.fit import Fit, Notes
from streamdp.settings import LearningSettings

MESSAGE_FORMAT = 1
NO_STAGE = -1  # of a message that has nothing to teach

# For each stream: the first offset of a batch, and the one after its last.
Spans = dict[str, tuple[int, int]]


class Stage(Struct, frozen=True, omit_defaults=True):
    """Where the learner stands."""

    number: int = 0  # it rises whenever the encoding changes
    discovering: bool = False  # no batch has yet shown enough of the fields to learn from them
    drift: float = 0.0  # how much recent batches have surprised the model, in variances
    precision: float = 0.0  # this and the rest are those of the model's Fit
    notes: Notes = Notes()
    seniority: Array | None = None


class Preconditioner(Struct, frozen=True):
    """The coordinates of a plain step's gradient: (terms − mean)·gain."""

    mean: Array
    gain: Array


class Training(Struct, frozen=True, omit_defaults=True, rename={"preconditioner": "shaping"}):
    """What a worker or a record's owner needs to compute the next update."""

    stage: Stage
    batch_size: int
    clip: float
    weights: Array  # the newest iterate of plain steps, or else empty
    preconditioner: Preconditioner | None
    settings_digest: str
    learning: LearningSettings | None = None  # for workers, which follow their learner's


class Window(Struct, frozen=True):
    """The noisy histogram of schema/scores.py, over a run of slots."""

    records: int
    sums: Noisy
    cut: float | None = None
    optimism: float = 0.0  # how far their own errors moved their logits, before any shrinkage
    weight: float = 1.0  # the part that those slots have in the model


class QualityWindow(Struct, frozen=True):
    """The noisy quality tally of some records, and the number fields that have a column in it."""

    records: int
    sums: Noisy
    fields: tuple[str, ...]


class Iterate(Struct, frozen=True):
    """Where plain steps stand. The published weights are their average."""

    weights: Array
    velocity: Array
    steps: int = 0


class Result(Struct, frozen=True, omit_defaults=True):
    """What some records have taught, to be blended into the model."""

    fit: Fit
    memory: float  # the most precision that the model before it may keep
    iterate: Iterate | None = None  # after plain steps that waited for the survey in `fit`


class Update(Struct, frozen=True, omit_defaults=True):
    """All that leaves a batch."""

    records: int
    stage: int  # the number of the one in which the batch began
    step: int
    topic: str | None = None  # if it has a budget of its own
    results: tuple[Result, ...] = ()  # two, if the stream changed within the batch
    batch_size: int | None = None  # for the next batch, with its `drift`
    drift: float = 0.0
    gradient: Noisy | None = None  # of a plain step
    quality: tuple[QualityWindow, ...] = ()
    scores: Window | None = None  # the histogram of schema/scores.py
    lost: int = 0  # offsets before this batch that a worker claimed and never sent
    periods: int = 0  # in which slots were taken so far


Batch = tuple[Update, Spans]


class Message(Struct, frozen=True, kw_only=True):
    """An update on the wire, from a worker or from a record's owner."""

    format: int = MESSAGE_FORMAT
    model: str
    settings_digest: str
    epsilon: float
    delta: float
    update: Update
    spans: Spans = {}
