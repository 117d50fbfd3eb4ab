"""Turns a survey's noisy histograms into types, scales and verdicts on ids."""

from collections.abc import Iterable

from msgspec import Struct

from streamdp.learning.basis import Basis
from streamdp.learning.encoder import Array
from streamdp.learning.identifiers import CODE_EDGES, is_identifier
from streamdp.learning.scales import (
    FIRST_NUMBER_BIN,
    MISSING_BIN,
    NEAR_BIN,
    TEXT_BIN,
    Sketch,
    rescale,
)

LEAST_SURVEYS = 3  # for a field whose name is found late
CLEAR_TYPE_NOISE = 0.05

# For each surveyed field, the noisy share of slots in each of its bins.
Shares = dict[str, Array]


class Beliefs(Struct):
    """About the fields that are still surveyed."""

    sketches: dict[str, Sketch] = {}  # of those that are, or may be, numbers
    categories: tuple[str, ...] = ()  # watched in case they are ids

    @property
    def unfinished(self) -> bool:
        return any(sketch.surveys < LEAST_SURVEYS for sketch in self.sketches.values())

    def edges(self) -> dict[str, Array]:
        numbers = {name: sketch.edges for name, sketch in self.sketches.items()}
        return numbers | dict.fromkeys(self.categories, CODE_EDGES)

    def add(self, names: Iterable[str]) -> None:
        self.sketches |= dict.fromkeys(names, Sketch.blank())

    def rescale(self, basis: Basis, shares: Shares, std: float) -> Basis:
        changes = {}
        for index, field in enumerate(basis.encoding.numbers):
            if (seen := shares.get(field.name)) is None:
                continue
            sketch = self.sketches[field.name]
            others = min(1.0, sum(s for s in seen[[TEXT_BIN, MISSING_BIN]] if s > NEAR_BIN * std))
            sketch = sketch.refined(seen[FIRST_NUMBER_BIN:][: len(sketch.mass)], others, std)
            self.sketches[field.name] = sketch
            if change := rescale(field, sketch):
                changes[index] = change, 1 - others
        return basis.with_scales(changes)

    def mute_identifiers(self, basis: Basis, shares: Shares, std: float, records: int) -> Basis:
        verdicts = {name: is_identifier(shares[name], std, records) for name in self.categories}
        return basis.with_muted({name: v for name, v in verdicts.items() if v is not None})

    def settle_types(self, basis: Basis, shares: Shares, std: float, *, last: bool) -> Basis:
        numbers: set[str] = set()
        categories: set[str] = set()
        for name in (field.name for field in basis.encoding.hashed if field.text_only):
            sketch = self.sketches[name]
            as_number, as_text = sketch.mass.sum(), shares[name][TEXT_BIN]
            clear = std < CLEAR_TYPE_NOISE and max(as_number, as_text) > 10 * std
            if clear or (last and sketch.surveys >= LEAST_SURVEYS):
                # A category can hold anything, so it is also the choice in doubt.
                is_number = as_number > 0 and as_text < max(as_number, NEAR_BIN * std)
                (numbers if is_number else categories).add(name)
        for name in categories:
            del self.sketches[name]
        self.categories += tuple(sorted(categories))
        return basis.with_types(numbers, categories) if numbers or categories else basis
