"""What crosses the privacy line: a public snapshot one way, noisy updates the other.

These structs are stored and sent as they are, so their keys keep the spelling of format 1.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamdp.limits import MAX_FIELDS
from streamdp.privacy.matrix import Array, Integers
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.codes import CODE_BINS
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import FIRST_NUMBER_BIN
from streamdp.schema.shapes import Shape, ShapeProbe

# Bin k counts the records that hold more than 2^(k−1) unknown names, and at most 2^k.
UNKNOWN_BINS = MAX_FIELDS.bit_length()
# The feedback tally's columns, with their weights. A usable record adds 1 to `usable`, and the
# curvature of its loss to `curvature`: next to nothing, if the model is sure of its label.
FEEDBACK_COLUMNS = {"usable": 0.5, "curvature": 1.0}
MESSAGE_FORMAT = 1

NO_STAGE = -1  # of a message that has nothing to teach

# For each stream: the first offset of a batch, and the one after its last.
Spans = dict[str, tuple[int, int]]


class Stage(Struct, frozen=True):
    """The statistics to measure on each record.

    The encoding and the preconditioner change only when the stage does.
    """

    number: int = 0
    length: int = 0  # records in one survey
    vote_shapes: bool = False  # each record votes for its whole list of names
    vote_names: int = 0  # how many unknown names a record may vote for
    count_unknown: bool = False
    edges: dict[str, Array] = {}  # of each surveyed field's histogram
    find_mean: bool = False
    find_correlations: bool = False  # of the numbers' trends
    candidates: "Candidates | None" = None
    feedback: bool = False
    settled: bool = False  # the fields are known, and surveys only refine what is made of them
    histograms_share: float = 0.2  # of a record's budget; a long survey needs less
    # Among `edges`: the fields whose shapes are counted too, each with ShapeProbe.commas.
    shapes: dict[str, bool] = {}
    codes: tuple[str, ...] = ()  # the numbers that have a histogram of schema/codes.py as well
    watch: "Stage | None" = None  # a cheaper survey of a length of its own, beside this one
    rest: int = 0  # slots after each survey that no survey takes in

    @property
    def discovering(self) -> bool:
        return self.length > 0 and not self.settled

    @property
    def ballot(self) -> int:
        """How many votes a record has."""
        return 1 if self.vote_shapes else self.vote_names

    @property
    def histograms_shape(self) -> tuple[int, int]:
        """Histograms × bins. Shape s has the bin −s, so WORD has TEXT_BIN and the rest are last."""
        bins = FIRST_NUMBER_BIN + max(map(len, self.edges.values())) - 1
        bins += len(Shape) * bool(self.shapes)
        return len(self.edges) + len(self.codes), max(bins, CODE_BINS * bool(self.codes))

    @property
    def probes(self) -> list[ShapeProbe]:
        shapes = self.shapes | (self.watch.shapes if self.watch else {})
        return [ShapeProbe(name, commas) for name, commas in shapes.items()]


class Candidates(Struct, frozen=True):
    """The terms that are tested for interactions, with scales to about unit variance."""

    terms: tuple[int, ...]
    scales: Array


class Whitening(Struct, frozen=True, dict=True):
    """A linear map that decorrelates some dense terms."""

    terms: tuple[int, ...]
    matrix: Array

    @cached_property
    def places(self) -> Integers:
        return np.array(self.terms)

    @cached_property
    def inverse(self) -> Array:
        return np.linalg.inv(self.matrix).astype(np.float64)


class Preconditioner(Struct, frozen=True, omit_defaults=True):
    """The coordinates in which gradients are taken: (terms − mean)·gain, whitened.

    A clipped gradient carries more signal there. The weights always apply to the plain terms.
    """

    mean: Array
    gain: Array
    whitening: Whitening | None = None


class WorkerStep(Struct, frozen=True, omit_defaults=True):
    """The step size and momentum of a worker's local SGD between two published models."""

    rate: float  # how far the weights move for a sum of gradients of length 1
    momentum: float
    term_steps: Array | None = None  # a factor on the rate, for each preconditioned term
    rare_label: bool = False


_STORED_KEYS = {"preconditioner": "shaping", "worker_step": "stride"}


class Training(Struct, frozen=True, omit_defaults=True, rename=_STORED_KEYS):
    """What is needed to compute the next update. It is published with each model."""

    stage: Stage
    batch_size: int
    clip: float
    weights: Array  # the newest iterate, where gradients are taken
    preconditioner: Preconditioner | None
    settings_digest: str
    worker_step: WorkerStep | None = None  # if there are workers, and they may join their batches
    score_spans: int = 0  # the length of a window of scores, if it is not the first


class Snapshot(NamedTuple):
    """All that the sensitive side knows of the model."""

    step: int
    encoding: Encoding
    weights: Array  # the published ones, whose quality is measured
    training: Training


class Update(Struct, frozen=True, omit_defaults=True):
    """Noisy sums over one batch. A survey or a window rides on the batch that ends it."""

    records: int
    stage: int
    step: int  # of the weights at which the gradient was taken
    topic: str | None = None  # if it has a budget of its own
    gradient: Noisy | None = None
    survey: "Survey | None" = None
    quality: "QualityWindow | None" = None
    lost: int = 0  # offsets before this batch that a worker claimed and never sent
    midway: Array | None = None  # in a worker's round: the mean of the gradient's running sums
    feedback: "Window | None" = None  # the tally of FEEDBACK_COLUMNS
    share: float = 1.0  # in a worker's round: its part of the work, which scales its sums
    watch: "Survey | None" = None
    rate: float | None = None  # in a worker's round: that of the WorkerStep that it went by
    scores: "Window | None" = None  # the histogram of schema/scores.py
    periods: int = 0  # in which slots were taken so far
    ends_period: bool = False

    def suits(self, stage: Stage, weights: Array) -> bool:
        """Whether the gradient has the weights' shape, and comes from this stage.

        Once fields are settled, the stage before counts too, so that correlated noise cancels.
        """
        fits = self.gradient is not None and self.gradient.values.shape == weights.shape
        return fits and 0 <= stage.number - self.stage <= stage.settled


Batch = tuple[Update, Spans]


class Survey(Struct, frozen=True):
    """The noisy statistics of one stage, from which discovery learns what the fields are."""

    records: int
    sums: dict[str, Noisy]
    names: tuple[str, ...] = ()

    def after(self, earlier: "Survey | None") -> "Survey":
        """Add this part of a stage's survey to the earlier one."""
        if earlier is None:
            return self
        sums = {name: noisy.plus(self.sums[name]) for name, noisy in earlier.sums.items()}
        return Survey(earlier.records + self.records, sums, (*earlier.names, *self.names))


class QualityWindow(Struct, frozen=True):
    """The noisy quality tally of some records, and the number fields that have a column in it."""

    records: int
    sums: Noisy
    fields: tuple[str, ...]


class Window(Struct, frozen=True):
    """A noisy tally or histogram over a run of slots."""

    records: int
    sums: Noisy

    def after(self, earlier: "Window | None") -> "Window":
        """Add this window to the earlier one."""
        if earlier is None:
            return self
        return Window(earlier.records + self.records, earlier.sums.plus(self.sums))


class Message(Struct, frozen=True, kw_only=True):
    """An update on the wire, from a worker or from a record's owner."""

    format: int = MESSAGE_FORMAT
    model: str
    settings_digest: str
    epsilon: float
    delta: float
    update: Update
    spans: Spans = {}
