"""Answers the learner's queries about fields. schema/queries.py says what each one means."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain, pairwise, starmap

import numpy as np

from streamdp.privacy.matrix import Array, Bins, Entries, Floats, Integers, Matrix
from streamdp.privacy.mechanisms import Noisy, Votes
from streamdp.schema import codes, shapes
from streamdp.schema.basis import Basis
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import Preconditioner
from streamdp.schema.queries import MAGNITUDE_TURN, UNKNOWN_BINS, USUAL_NORMS, Influence
from streamdp.scoring.encoder import Encoder
from streamdp.sensitive.design import HeldDesign
from streamdp.sensitive.gradients import gradients_of
from streamdp.sensitive.scored import HeldScores
from streamdp.sensitive.slab import Slab
from streamdp.sensitive.slots import Slots
from streamdp.values.names import holders_of

SAMPLED_RUN = 1024
DEALT_RUNS = 32  # in each part, so that a sorted batch gives parts that are alike
SIZE_BITS = 3  # after the exponent, so a magnitude is right to within about 6%
# The bits of a CRC spread similar texts too evenly, so a hash is first reduced by another prime.
HASH_MODULUS = 1021


class HeldRecords(Slots):
    @property
    def left(self) -> float:
        return self.holder.budget.left(self.purpose, self.runs)

    @property
    def noise(self) -> float:
        unit = 2**20
        return self.holder.budget.totals[self.purpose].scale(unit) / unit

    @property
    def for_discovery(self) -> bool:
        return self.context.spec.plain

    @property
    def pure(self) -> bool:
        return self.holder.budget.plan.pure

    def part(self, start: int, stop: int) -> "HeldRecords":
        return HeldRecords(self.holder, self.runs_between(start, stop))

    def dealt(self, count: int) -> list["HeldRecords"]:
        if count == 1:
            return [self]
        turns = count * DEALT_RUNS
        edges = [self.size * turn // turns for turn in range(turns + 1)]
        runs = list(starmap(self.runs_between, pairwise(edges)))
        return [HeldRecords(self.holder, chain(*runs[first::count])) for first in range(count)]

    def sample(self, size: int) -> "HeldRecords":
        if self.size < 2 * size:
            return self
        stride = SAMPLED_RUN * self.size // size
        runs = (run[at:][:SAMPLED_RUN] for run in self.runs for at in range(0, len(run), stride))
        return HeldRecords(self.holder, runs)

    def class_counts(self, share: float) -> Noisy:
        labels = ((slab, slab.labels[None]) for slab in self.slabs())
        return self.count(labels, (1, len(self.context.spec.classes)), share)

    def unknown_counts(self, share: float) -> Noisy:
        def bins(slab: Slab) -> Integers:
            return np.where(slab.unknown, np.frexp(slab.unknown - 1)[1], -1)[None]

        return self.count(((slab, bins(slab)) for slab in self.slabs()), (1, UNKNOWN_BINS), share)

    def vote(self, share: float, most: int | None, *, for_holders: bool = False) -> list[str]:
        plan, ballots = self.holder.budget.plan, self.holder.unknown_names(self.runs)
        if for_holders:
            ballots = (_holders(names)[:most] for names in ballots)
        votes = Votes(plan, self.charge(share), self.context.entropy, most or 1)
        as_one = lru_cache(16)(json.dumps)  # most records share their list
        votes.add(ballots if most else ([as_one(names)] for names in ballots))
        passed = votes.release()
        return list(passed) if most else sorted({n for each in passed for n in json.loads(each)})

    def shapes(self, probes: Sequence[shapes.ShapeProbe], share: float) -> Noisy:
        slabs = self.slabs([*probes, *(NumberField(probe.name) for probe in probes)])
        bins = ((slab, shapes.shape_bins(*np.split(slab.cells, 2))) for slab in slabs)
        return self.count(bins, (len(probes), shapes.BINS), share)

    def remainders(self, fields: Sequence[Field], share: float) -> Noisy:
        hashed = [not field.numeric for field in fields]

        def bins(cells: Array) -> Integers:
            cells[hashed] -= np.floor(cells[hashed] / HASH_MODULUS) * HASH_MODULUS
            return codes.remainder_bins(cells)

        slabs = self.slabs(fields)
        return self.count(((s, bins(s.cells)) for s in slabs), (len(fields), codes.BINS), share)

    def histograms(self, cuts: Mapping[Field, Array], share: float) -> Noisy:
        shape = len(cuts), max(map(len, cuts.values())) + 2
        table = np.full((shape[1] - 2, len(cuts), 1), math.nan)
        for place, each in enumerate(cuts.values()):
            table[: len(each), place, 0] = each

        def bins(cells: Array) -> Bins:
            found: Bins = (cells == cells).astype(np.min_scalar_type(-shape[1]))
            for cut in table:  # quicker than a search, whose branches cannot be predicted
                found += (cells >= cut).view(np.int8)
            return found

        return self.count(((s, bins(s.cells)) for s in self.slabs(list(cuts))), shape, share)

    def matches(self, points: Mapping[Field, Array], share: float) -> Noisy:
        starts = np.cumsum([0, *map(len, points.values())])

        def bins(cells: Array) -> Integers:
            found = np.full(cells.shape, -1)
            for own, values, start, row in zip(points.values(), cells, starts, found, strict=False):
                places = own[:-1].searchsorted(values)
                np.copyto(row, start + places, where=own[places] == values)
            # The fields take turns to go first, by the slot's position.
            slots = np.arange(cells.shape[1])
            ranks = (np.arange(len(cells))[:, None] + slots) % len(cells) + 1
            return np.asarray(found[(ranks * (found >= 0)).argmax(axis=0), slots][None])

        slabs = self.slabs(list(points))
        return self.count(((s, bins(s.cells)) for s in slabs), (1, starts[-1]), share)

    def magnitudes(self, fields: Sequence[Field], share: float) -> Noisy:
        def points(cells: Array) -> Matrix:
            sizes = (cells.view(np.int64) >> (52 - SIZE_BITS)) & (_circle().shape[1] - 1)
            return Matrix.of(_circle().take(sizes, axis=1).reshape(2 * len(cells), -1).T)

        factors = ((_usable(slab), points(slab.cells)) for slab in self.slabs(fields))
        return self.add_up(factors, (2, len(fields)), math.sqrt(len(fields)), share)

    def means(self, encoding: Encoding, terms: Integers, bound: float, share: float) -> Noisy:
        places = np.full(encoding.size, -1)
        places[terms] = np.arange(len(terms))

        def chosen(rows: Matrix) -> Matrix:
            kept, (slots, columns, values) = places[rows.columns] >= 0, rows.sparse
            sparse = Entries(slots, places[columns], values)  # `merged` drops the others
            return Matrix(len(terms), places[rows.columns[kept]], rows.dense.T[kept].T, sparse)

        encoder = Encoder(encoding, sparse=bool(encoding.is_bucket[terms].any()))
        factors = ((_usable(slab), chosen(rows)) for slab, rows in self.encoded(encoding, encoder))
        return self.add_up(factors, (1, len(terms)), bound, share)

    def products(self, encoding: Encoding, basis: Basis, columns: Integers, share: float) -> Noisy:
        def factors() -> Iterator[tuple[Floats, Matrix]]:
            for slab, rows in self.encoded(encoding, Encoder(encoding, sparse=False)):
                mapped = basis.dense_columns(rows.dense.T, rows.columns)
                chosen = mapped[rows.columns.searchsorted(columns)].T
                yield chosen * _usable(slab), Matrix.of(chosen)

        clip = USUAL_NORMS**2 * (len(columns) + 2)
        return self.add_up(factors(), (len(columns), len(columns)), clip, share)

    def scored(
        self, encoding: Encoding, weights: Array, influence: Influence | None = None
    ) -> HeldScores:
        return HeldScores.of(self, encoding, weights, influence)

    @np.errstate(all="ignore")
    def design(self, encoding: Encoding, weights: Array, basis: Basis) -> HeldDesign:
        return HeldDesign(self, encoding, weights, basis)

    @np.errstate(all="ignore")
    def plain_gradient(
        self, encoding: Encoding, weights: Array, by: Preconditioner | None
    ) -> Noisy:
        clip, noise = self.context.spec.clip, self.context.step_noise
        total = noise.next_sum(self.charge(1, "gradient"), encoding)
        for slab, terms in self.encoded(encoding, noise.encoder(encoding, by)):
            total.add(*gradients_of(terms, slab.labels, slab.weights, weights, by), clip)
        return total.release(clip)


@cache
@np.errstate(invalid="ignore")
def _circle() -> Floats:
    """The cosine and the sine for each value of a float's leading bits: 0 for 0, ∞ and NaN."""
    middles = (2 * np.arange(2 ** (11 + SIZE_BITS)) + 1) << (51 - SIZE_BITS)
    angles = np.log(middles.view(np.float64)) * (math.tau / math.log(MAGNITUDE_TURN))
    angles[0] = math.nan
    return np.nan_to_num(np.array([np.cos(angles), np.sin(angles)], np.float32))


def _holders(names: Sequence[str]) -> tuple[str, ...]:
    """The outermost come first."""
    holders = {holder for name in names for holder in holders_of(name) if holder}
    return tuple(sorted(holders, key=lambda holder: (holder.count("."), holder)))


def _usable(slab: Slab) -> Array:
    return (slab.weights > 0)[:, None].astype(np.float64)
