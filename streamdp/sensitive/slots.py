"""Some slots of a held batch, and the only ways in which a sum over them is released."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from streamdp.privacy.budget import Budget
from streamdp.privacy.clipping import clipped_sum
from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.gate import Gate
from streamdp.privacy.matrix import Bins, Floats, Matrix
from streamdp.privacy.mechanisms import Histograms, Noisy, noisy_sum
from streamdp.privacy.plan import Share
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.encoder import LONGEST_SLICE, SLICE_TERMS, Encoder
from streamdp.sensitive.gradients import StepNoise
from streamdp.sensitive.slab import Slab
from streamdp.sources.rejections import RejectionLog


class Context(NamedTuple):
    """What all the batches of one budget share."""

    spec: ModelSpec
    topic: str | None
    entropy: Entropy
    rejections: RejectionLog
    gate: Gate | None
    step_noise: StepNoise
    pulse: Callable[[], None]  # called often while a batch is worked on


class Holder(Protocol):
    context: Context
    budget: Budget

    def slab(self, runs: Sequence[range], fields: Sequence[Field]) -> Slab: ...

    def unknown_names(self, slots: Sequence[range]) -> Iterator[tuple[str, ...]]: ...


class Slots(Secret):
    """A record may make floats overflow, so no query reports that, by a warning or an error."""

    def __init__(self, holder: Holder, runs: Iterable[range]) -> None:
        self.holder, self.context = holder, holder.context
        self.runs = tuple(run for run in runs if run)
        self.purpose = "discovery" if self.context.spec.plain else "learning"
        self.size = sum(map(len, self.runs))

    def charge(self, share: float, purpose: str | None = None) -> Share:
        return self.holder.budget.spend(purpose or self.purpose, self.runs, share)

    def runs_between(self, start: int, stop: int) -> list[range]:
        """`start` and `stop` count these slots alone."""
        runs = []
        for run in self.runs:
            if start < len(run) and stop > 0:
                runs.append(run[max(0, start) : stop])
            start, stop = start - len(run), stop - len(run)
        return runs

    def slabs(self, fields: Sequence[Field] = (), length: int | None = None) -> Iterator[Slab]:
        """Cut by position, so that no result depends on how the input was cut into reads."""
        length = length or min(LONGEST_SLICE, 1 + SLICE_TERMS // (len(fields) + 1))
        for start in range(0, self.size, length):
            yield self.holder.slab(self.runs_between(start, start + length), fields)

    def encoded(self, encoding: Encoding, encoder: Encoder) -> Iterator[tuple[Slab, Matrix]]:
        for slab in self.slabs(encoding.read_fields, encoder.slice_length(self.context.spec.rows)):
            yield slab, encoder.encode(slab.rows, rough=True)

    @np.errstate(all="ignore")
    def count(
        self,
        bins: Iterable[tuple[Slab, Bins]],
        shape: tuple[int, int],
        share: float,
        purpose: str | None = None,
    ) -> Noisy:
        """`bins` are fields × slots. A slot that is not usable is in none."""
        histograms = Histograms(self.charge(share, purpose), self.context.entropy, *shape)
        for slab, chosen in bins:
            usable = slab.weights > 0
            histograms.add((chosen if usable.all() else chosen[:, usable]).T)
        return histograms.release()

    @np.errstate(all="ignore")
    def add_up(
        self,
        factors: Iterable[tuple[Floats, Matrix]],
        shape: tuple[int, int],
        clip: float,
        share: float,
    ) -> Noisy:
        """Of left ⊗ right for each slot. The left factor of one that is not usable must be 0."""
        charged, total = self.charge(share), np.zeros(shape, np.int64)
        for left, right in factors:
            total += clipped_sum(left, right, clip)[0].reshape(shape)
        return noisy_sum(total, charged, self.context.entropy, clip)
