"""The privacy line: what the learner may ask about records that it never sees.

Every answer is a noisy sum over the records. `share` is the fraction that the query spends of each
record's budget for learning, and a query without one spends all of its own part: see budget.py.
A query that would overspend raises. privacy/README.md has the proof.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from streamdp.limits import MAX_FIELDS
from streamdp.privacy.matrix import Array, Integers
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.basis import Basis
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.messages import Preconditioner, Update
from streamdp.schema.shapes import ShapeProbe

# Bin k counts the records that hold more than 2^(k−1) unknown names, and at most 2^k.
UNKNOWN_BINS = MAX_FIELDS.bit_length()
# Magnitudes go once round the circle in this factor, so 100 and 1,000 are far from a whole turn.
MAGNITUDE_TURN = 2.0**20
USUAL_NORMS = 1.2  # at which `Records.products` clips a record


class Reading(NamedTuple):
    """How arriving records are read: by an encoding, and by probes of the fields in doubt."""

    encoding: Encoding
    probes: tuple[Field, ...] = ()


class Influence(NamedTuple):
    """How far a record's own error of 1 has moved its logit, in a model that learned from it."""

    dense: float
    buckets: Array  # for each term: times the square of the record's entry


class Scored(Protocol):
    """Records with the logits that one model gives them. `shift` is added to those."""

    def part(self, start: int, stop: int) -> "Scored": ...

    def misfit(self, share: float) -> Noisy:
        """The errors, label less probability, for each row of the weights."""

    def overconfidence(self, share: float, centre: Array) -> Noisy:
        """The errors, against the direction in which each record's logits lie from `centre`."""

    def code_errors(self, fields: Sequence[Field], share: float) -> Noisy:
        """Rows of the weights × numbers × remainders: the errors, by schema/codes.py."""

    def pair_errors(self, basis: Basis, columns: Integers, share: float) -> Noisy:
        """Rows of the weights × products of two of these columns: the errors times each."""

    def scores(self, shift: Array | None = None, cut: float | None = None) -> Noisy:
        """The histogram of schema/scores.py."""

    def tally(self, shift: Array | None = None) -> Noisy:
        """The tally of schema/quality.py."""


class Design(Protocol):
    """Records as rows in a basis. A logit is `kept` times the first model's, plus row · `move`."""

    def gradient(self, move: Array, kept: float, share: float, last: float) -> tuple[Noisy, Noisy]:
        """The errors times the rows; and, for the share `last`, the curvature of the loss."""


class Records(Protocol):
    """Some slots of a held batch."""

    @property
    def size(self) -> int: ...

    @property
    def left(self) -> float:
        """The share that all of them can still spend."""

    @property
    def noise(self) -> float:
        """The scale of the noise, for a sum of sensitivity 1 and a share of 1."""

    @property
    def for_discovery(self) -> bool:
        """Whether shares are of a part that is set aside for discovery, as beside plain steps."""

    @property
    def pure(self) -> bool: ...

    def part(self, start: int, stop: int) -> "Records": ...

    def sample(self, size: int) -> "Records":
        """About so many, spread evenly by position."""

    def dealt(self, count: int) -> Sequence["Records"]:
        """So many equal parts that share no slot, each spread evenly by position."""

    def class_counts(self, share: float) -> Noisy: ...

    def unknown_counts(self, share: float) -> Noisy:
        """Records, in UNKNOWN_BINS."""

    def vote(self, share: float, most: int | None, *, for_holders: bool = False) -> list[str]:
        """Unknown names that many hold, or the objects that hold such names.

        A record votes for `most` of them, or else for its whole list.
        """

    def shapes(self, probes: Sequence[ShapeProbe], share: float) -> Noisy:
        """Fields × the bins of schema/shapes.py."""

    def remainders(self, fields: Sequence[Field], share: float) -> Noisy:
        """Fields × the bins of schema/codes.py."""

    def histograms(self, cuts: Mapping[Field, Array], share: float) -> Noisy:
        """Fields × bins: missing, below the first cut, and from each cut on."""

    def matches(self, points: Mapping[Field, Array], share: float) -> Noisy:
        """The records that hold each of these rising numbers, for one field after another.

        A record counts for only one of its fields, so many fields bring no more noise than one.
        """

    def magnitudes(self, fields: Sequence[Field], share: float) -> Noisy:
        """The cosine and the sine × numbers, of each value's logarithm as an angle."""

    def means(self, encoding: Encoding, terms: Integers, bound: float, share: float) -> Noisy:
        """The sum of these terms, with each record's clipped to the norm `bound`."""

    def products(self, encoding: Encoding, basis: Basis, columns: Integers, share: float) -> Noisy:
        """The sum of u ⊗ u, where u is these columns, clipped to about their usual norm."""

    def scored(
        self, encoding: Encoding, weights: Array, influence: Influence | None = None
    ) -> Scored:
        """With `influence`, each logit is about what it would be had its record been left out."""

    def design(self, encoding: Encoding, weights: Array, basis: Basis) -> Design: ...

    def plain_gradient(
        self, encoding: Encoding, weights: Array, by: Preconditioner | None
    ) -> Noisy:
        """One step's sum, with noise that is correlated with that of the steps before."""


class Held(Protocol):
    """A batch that is being filled. Its newest records, the open stretch, can be read again."""

    @property
    def size(self) -> int: ...

    @property
    def stretch_start(self) -> int: ...

    def records(self, start: int = 0) -> Records: ...

    def read_by(self, reading: Reading) -> None:
        """Read the open stretch in this way, and all that comes after it."""

    def end_stretch(self) -> None: ...


class Lesson(Protocol):
    """The learner's side of one held batch."""

    @property
    def stop(self) -> int:
        """The batch's size at which `advance` is next to be called."""

    @property
    def is_over(self) -> bool:
        """The batch is to be dropped."""

    def is_due(self, *, overdue: bool) -> bool:
        """Whether a live stream's batch should close. If `overdue`, a smaller one should too."""

    def advance(self, *, closing: bool, final: bool = False) -> Update | None:
        """An update uses up all the records so far. `closing` asks for one, if any are unused.

        `final` tells that no more records will come.
        """


def pair_places(columns: int) -> tuple[Integers, Integers]:
    """The order of the products in `Scored.pair_errors`."""
    first, second = np.triu_indices(columns, 1)
    return first, second
