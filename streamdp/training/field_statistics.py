"""Turns a survey's noisy histograms into kinds, scales and verdicts on ids.

A field that nobody declared starts as both a number and a text-only category. Once its histogram
shows which it is, the other is dropped.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import FIRST_NUMBER_BIN, MISSING_BIN, TEXT_BIN, Field
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.training.identifiers import CODE_EDGES, is_identifier
from streamdp.training.parameters import Parameters
from streamdp.training.sketch import NEAR_BIN, Sketch

LEAST_SURVEYS = 3  # for a field whose name is found late
CLEAR_KIND_NOISE = 0.05

# For each surveyed field, the noisy share of slots in each of its bins.
Frequencies = dict[str, Array]


def undecided_fields(names: Sequence[str], buckets: int) -> list[Field]:
    return [*map(NumberField, names), *(HashedField(n, buckets, text_only=True) for n in names)]


class FieldStatistics(Struct):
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

    def rescale(self, parameters: Parameters, seen: Frequencies, std: float) -> Parameters:
        surveyed = {}
        for name, sketch in self.sketches.items():
            bins = seen[name]
            others = min(1.0, sum(s for s in bins[[TEXT_BIN, MISSING_BIN]] if s > NEAR_BIN * std))
            sketch = sketch.refined(bins[FIRST_NUMBER_BIN:][: len(sketch.mass)], others, std)
            self.sketches[name] = sketch
            if sketch.mass.any():
                surveyed[name] = sketch.quantiles(), 1 - others
        return parameters.with_scales(surveyed)

    def mute_identifiers(
        self, parameters: Parameters, seen: Frequencies, std: float, records: int
    ) -> Parameters:
        verdicts = {name: is_identifier(seen[name], std, records) for name in self.categories}
        # One that is cleared leaves the survey, and the other histograms get less noise.
        self.categories = tuple(name for name in self.categories if verdicts[name] is not False)
        return parameters.with_fields(
            field if (muted := verdicts.get(field.name)) is None else replace(field, muted=muted)
            for field in parameters.encoding.fields
        )

    def settle_kinds(
        self, parameters: Parameters, seen: Frequencies, std: float, *, last: bool
    ) -> Parameters:
        settled: dict[str, Field] = {}
        numbers = {field.name: field for field in parameters.encoding.of(NumberField)}
        for field in parameters.encoding.of(HashedField):
            if not field.text_only:
                continue
            name, sketch = field.name, self.sketches[field.name]
            as_number, as_text = sketch.mass.sum(), seen[name][TEXT_BIN]
            clear = std < CLEAR_KIND_NOISE and max(as_number, as_text) > 10 * std
            if clear or (last and sketch.surveys >= LEAST_SURVEYS):
                # A category can hold anything, so it is also the choice in doubt.
                is_number = as_number > 0 and as_text < max(as_number, NEAR_BIN * std)
                settled[name] = numbers[name] if is_number else replace(field, text_only=False)
        for name in sorted(name for name, f in settled.items() if isinstance(f, HashedField)):
            del self.sketches[name]
            self.categories += (name,)
        return parameters.with_fields(
            kept
            for field in parameters.encoding.fields
            if type(kept := settled.get(field.name, field)) is type(field)
        )
