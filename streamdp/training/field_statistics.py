"""Turns a survey's noisy histograms into kinds, scales and verdicts on ids.

A field that nobody declared starts as both a number and a text-only category. Once its histogram
shows what it is, those make way for the fields of its kind.
"""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import FIRST_NUMBER_BIN, Field
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.presence import PresenceField
from streamdp.schema.fields.times import CycleField, TimeField, TrendField
from streamdp.schema.shapes import Shape
from streamdp.schema.spec import ModelSpec
from streamdp.training import calendar
from streamdp.training.codes import code_field, is_code
from streamdp.training.counts import SHAPE_BARS, SURE_SHAPE, Counts, Pooled
from streamdp.training.draft import Draft
from streamdp.training.identifiers import CATEGORY_REPEATS, CODE_EDGES, ID_REPEATS, is_identifier
from streamdp.training.kinds import Kind, Profile, time_scale
from streamdp.training.parameters import Parameters
from streamdp.training.sketch import NEAR_BIN, NEW_BIN, Sketch

LEAST_SURVEYS = 3  # for a field whose name is found late, or whose scale is found anew
CLEAR_KIND_NOISE = 0.05
# In σ. A kind is for good, and every shape of every field gives noise a chance in every survey.
DECISIVE_SHAPE = 5.3
# Where 1,234 has three decimals, a tenth as many values have two, and so show the mark.
TELLING_COMMAS = 0.025
# A number gets a term for its presence once this share lacks it. Other kinds need one less.
MISSING_NUMBERS, MISSING_OTHERS = 0.02, 0.1
MOVED_SCALES, STRETCH = 2.0, 2.0  # past either, a number is taken to have changed its unit


def undecided_fields(names: Sequence[str], buckets: int) -> list[Field]:
    return [*map(NumberField, names), *(HashedField(n, buckets, text_only=True) for n in names)]


def undecided_names(encoding: Encoding) -> set[str]:
    return {field.name for field in encoding.of(HashedField) if field.text_only}


class FieldStatistics(Struct):
    """About the fields that are still surveyed."""

    sketches: dict[str, Sketch] = {}  # of those that are, or may be, numbers or times
    categories: tuple[str, ...] = ()  # watched in case they are ids
    otherwise: dict[str, Kind] = {}  # what some of those become instead of being muted
    shapes: dict[str, Pooled] = {}  # of those whose kind, or whose order of dates, is open
    commas: set[str] = set()  # those among them that hold numbers like 1,234
    codes: dict[str, Pooled] = {}  # of the numbers that may be codes
    reopened: set[str] = set()  # they have weights worth keeping
    rescaled: set[str] = set()  # those among them that have turned out to be in a new unit
    clocks: dict[str, float] = {}  # where each time that only rises was first seen
    rescalings: dict[str, int] = {}  # how often each number has changed its unit
    clearest: float = 0.0  # usable slots over noise, in the best survey since fields were added

    @property
    def unfinished(self) -> bool:
        return any(sketch.surveys < LEAST_SURVEYS for sketch in self.sketches.values())

    def edges(self) -> dict[str, Array]:
        numbers = {name: sketch.edges for name, sketch in self.sketches.items()}
        return numbers | dict.fromkeys(self.categories, CODE_EDGES)

    def clock_edges(self) -> dict[str, Array]:
        return {name: calendar.clock_edges(since) for name, since in self.clocks.items()}

    def probes(self, names: Iterable[str]) -> dict[str, bool]:
        return {name: name in self.commas for name in names if name in self.shapes}

    def add(self, encoding: Encoding, names: Sequence[str]) -> None:
        """Of fields that need a scale."""
        self.sketches |= dict.fromkeys(names, Sketch.blank())
        self.clearest = 0.0 if names else self.clearest
        probed = {*undecided_names(encoding), *(field.name for field in encoding.of(TimeField))}
        self.probe_shapes(name for name in names if name in probed)

    def probe_shapes(self, names: Iterable[str]) -> None:
        self.shapes |= {name: Pooled() for name in names}

    def suspect_codes(self, encoding: Encoding) -> None:
        """Among the numbers that were settled before the model's format had codes."""
        for name, (field, *others) in encoding.named.items():
            if type(field) is NumberField and not (field.declared or others):
                self.codes[name] = Pooled()

    def note_clocks(self, parameters: Parameters, moved: Collection[str]) -> Parameters:
        """A time has no unit to change, so one that has moved off its centre only rises."""
        draft = Draft(parameters)
        for trend in (f for f in parameters.encoding.of(TrendField) if f.name in moved):
            self.clocks[trend.name] = trend.centre
            draft.remove(trend)
        return draft.applied()

    def may_change(self, encoding: Encoding, names: Iterable[str]) -> list[str]:
        """Of fields that the watch has flagged, those about which a survey could learn more."""
        numbers = {field.name for field in encoding.of(NumberField)}
        return [name for name in dict.fromkeys(names) if name in numbers]

    def reopen(self, before: Encoding, encoding: Encoding, names: Sequence[str]) -> None:
        doubted = {name: self.shapes[name] for name in names if name in self.shapes}
        self.add(encoding, names)
        self.shapes |= doubted
        scaled = {f.name for f in before.of(NumberField)} - {*undecided_names(before), *doubted}
        self.reopened |= scaled.intersection(names)

    def has_evidence_on(self, name: str) -> bool:
        """Whether counts now tell how to read a field that was in doubt."""
        profile = self._profile(name)
        return bool(profile.order or profile.share(Shape.DECIMAL_COMMA))

    def close(self) -> None:
        """Only the questions that a watch can answer stay open."""
        self.shapes = {n: pooled for n, pooled in self.shapes.items() if self.doubt_about(n)}
        self.sketches, self.categories, self.otherwise = {}, (), {}
        self.reopened, self.rescaled = set(), set()

    def doubt_about(self, name: str) -> str | None:
        """The setting that would settle how to read the field, if counts have not."""
        if name not in self.shapes:
            return None
        if self._profile(name).is_order_open:
            return "date_order"
        return "decimal" if name in self.commas else None

    def absorb(self, spec: ModelSpec, old: Parameters, counts: Counts, *, last: bool) -> Parameters:
        """`last` tells that no more surveys are planned."""
        self.note_shapes(counts)
        # As people reach their caps, a later survey can hold little but noise.
        clarity = counts.usable / counts.threshold_std
        parameters = (
            old if counts.mostly_void and clarity < self.clearest else self._rescale(old, counts)
        )
        self.clearest = max(self.clearest, clarity)
        parameters = self._mute_identifiers(spec, parameters, counts)
        draft, encoding = Draft(parameters), parameters.encoding
        for name in counts.bins:
            if name in self.sketches and (
                fields := self._settled(spec, encoding, draft, counts, name, last)
            ):
                draft.replace(fields)
        return self.refine(spec, self._find_times(draft.applied()), counts)

    def note_shapes(self, counts: Counts) -> None:
        for name in counts.shapes.keys() & self.shapes.keys():
            seen = counts.shapes[name]
            self.shapes[name] = self.shapes[name].joined(seen, counts.threshold_std, counts.records)

    def refine(self, spec: ModelSpec, parameters: Parameters, counts: Counts) -> Parameters:
        """What any histogram may add to settled fields: a code, a cycle, or a presence."""
        encoding = parameters.encoding
        draft = Draft(parameters)
        numbers = {field.name: field for field in encoding.of(NumberField)}
        for name in (name for name in counts.codes if name in self.codes):
            pooled = self.codes[name].joined(
                counts.codes[name], counts.threshold_std, counts.records
            )
            self.codes[name] = pooled
            if (verdict := is_code(pooled, numbers[name].scale, spec.rows)) is not None:
                del self.codes[name]
                if verdict:
                    draft.add(code_field(spec, draft, name))
        bar = NEW_BIN * counts.threshold_std
        for name in (name for name in counts.bins if name in self.clocks):
            if len(counts.bins[name]) == FIRST_NUMBER_BIN + len(calendar.clock_edges(0)) - 1:
                span = calendar.clock_span(counts.bins[name], max(bar, counts.usable / 4))
                calendar.choose_cycles(draft, name, span, drop=False)

        done = {*undecided_names(encoding), *(f.name for f in encoding.of(PresenceField))}
        shares: dict[Field, float] = {}
        for name in (name for name in counts.bins if name not in done):
            least = MISSING_NUMBERS if name in numbers else MISSING_OTHERS
            missing, field = counts.missing(name), PresenceField(name)
            telling = max(bar, least * counts.usable) < missing < counts.usable - bar
            if telling and draft.add_if_room(field):
                shares[field] = 1 - missing / counts.usable
        return draft.applied().with_means(shares)

    def _profile(self, name: str, counts: Counts | None = None) -> Profile:
        numbers = float(self.sketches[name].mass.sum()) if name in self.sketches else 0.0
        pooled = self.shapes.get(name, Pooled())
        if pooled.shares is None and counts:
            pooled = pooled.joined(counts.texts(name), counts.threshold_std, counts.records)
        shares = np.zeros(len(Shape)) if pooled.shares is None else pooled.shares
        return Profile(numbers, shares * (shares > SURE_SHAPE * pooled.std))

    def _rescale(self, parameters: Parameters, counts: Counts) -> Parameters:
        surveyed, std, draft = {}, counts.threshold_std, Draft(parameters)
        kept: set[str] = set()
        numbers = {field.name: field for field in parameters.encoding.of(NumberField)}
        for name, old in list(self.sketches.items()):
            shares = np.append(counts.texts(name), counts.missing(name))
            bars = np.append(SHAPE_BARS, NEAR_BIN)
            others = min(1.0, float(shares @ (shares > bars * std)))
            sketch = old.refined(
                counts.bins[name][FIRST_NUMBER_BIN:], others, std, diluted=counts.usable < 1
            )
            self.sketches[name] = sketch
            waiting = name in self.reopened and sketch.surveys < LEAST_SURVEYS
            if not sketch.mass.any() or waiting:
                continue
            quantiles = sketch.quantiles()
            if isinstance(numbers[name], TrendField) and old.mass.any() and name not in self.shapes:
                self._follow_time(draft, name, old.quantiles(), quantiles)
            if name in self.sketches:
                surveyed[name] = quantiles, 1 - others
                if name in self.reopened and _has_other_unit(numbers[name], quantiles):
                    kept.add(name)
        for name in sorted(kept - self.rescaled):
            self.rescalings[name] = self.rescalings.get(name, 0) + 1
        self.rescaled |= kept
        return draft.applied().with_scales(surveyed, kept)

    def _follow_time(self, draft: Draft, name: str, before: Array, now: Array) -> None:
        if calendar.has_moved_on(before, now):
            del self.sketches[name]
            self.clocks[name] = float(np.median(before))
            calendar.drop_trend(draft, name)
            span = 0.0
        else:
            low, high = np.quantile(now, [0.02, 0.98])
            span = high - low
        calendar.choose_cycles(draft, name, span, drop=name not in self.reopened)

    def _mute_identifiers(
        self, spec: ModelSpec, parameters: Parameters, counts: Counts
    ) -> Parameters:
        verdicts = {}
        for name in self.categories:
            least = ID_REPEATS if self.otherwise.get(name) == "text" else CATEGORY_REPEATS
            verdicts[name] = is_identifier(counts.bins[name], counts.std, counts.records, least)
        draft = Draft(parameters)
        for name, muted in verdicts.items():
            if muted is None:
                continue
            kind = self.otherwise.pop(name, None) if muted else None
            fields: list[Field] = []
            if kind:
                fields = [NumberField(name)] if kind == "number" else spec.new_field(name, kind)
            if fields and draft.has_room(fields):
                verdicts[name] = False
                self.sketches |= {name: Sketch.blank()} if kind == "number" else {}
            else:
                own = draft.of(name)
                fields = [replace(f, muted=muted) if isinstance(f, HashedField) else f for f in own]
            draft.replace(fields)
        # One that is cleared leaves the survey, and the other histograms get less noise.
        self.categories = tuple(name for name in self.categories if verdicts[name] is not False)
        return draft.applied()

    def _settled(
        self,
        spec: ModelSpec,
        encoding: Encoding,
        draft: Draft,
        counts: Counts,
        name: str,
        last: bool,
    ) -> list[Field]:
        """All the fields of this name, if the survey settles what they are."""
        own = encoding.named[name]
        texts = [field for field in own if isinstance(field, HashedField) and field.text_only]
        if not texts and name not in self.shapes:
            return []
        profile, std, sketch = (
            self._profile(name, counts),
            counts.threshold_std,
            self.sketches[name],
        )
        kind = profile.kind if texts else "datetime"
        most = max(profile.numbers, profile.present - profile.numbers)
        clear = std < CLEAR_KIND_NOISE and most > 10 * std
        decisive = DECISIVE_SHAPE * min(std, self.shapes.get(name, Pooled()).std)
        half = (counts.usable - counts.missing(name)) / 2
        rich = max(profile.telling.values()) > max(half, decisive)
        if texts and profile.telling.get(kind, math.inf) < decisive:
            return []
        if not (profile.present and (clear or rich or (last and sketch.surveys >= LEAST_SURVEYS))):
            return []
        if kind == "number":
            return self._as_number(name, profile, own)
        if kind == "mixed":
            number = self._as_number(name, profile, own)
            self.codes.pop(name, None)
            return number and [*number, replace(texts[0], text_only=False)]
        if kind == "datetime" and profile.is_order_open:
            return []
        self._forget(name)
        if kind == "datetime":
            self.sketches[name] = (
                sketch if profile.numbers > profile.present / 2 else Sketch.blank()
            )
            time = TimeField(name, spec.settings.input.date_order or profile.order)
            known = [field for field in own if field.derived and not texts] or time.companions()
            by_day = profile.dates[0].any() and not profile.dates[1].any()
            return [time, *(f for f in known if not (by_day and f == CycleField(name, "day")))]
        if kind in ("text", "tags") and draft.has_room(added := spec.new_field(name, kind)):
            return added
        self.categories += (name,)
        if kind == "code" or profile.has_phrases:
            self.otherwise[name] = "number" if kind == "code" else "text"
        if kind == "code":
            return [code_field(spec, draft, name)]
        return [replace(texts[0], text_only=False)]

    def _as_number(self, name: str, profile: Profile, own: Sequence[Field]) -> list[Field]:
        (number,) = (field for field in own if isinstance(field, NumberField))
        if grouped := profile.share(Shape.GROUPED):
            if name not in self.commas:
                self.commas.add(name)
                self.shapes[name] = Pooled()
                return []
            if profile.share(Shape.DECIMAL_COMMA):
                number = replace(number, decimal=",")
            elif profile.numbers and self.shapes[name].std < TELLING_COMMAS * grouped:
                number = replace(number, decimal=".")
            else:
                return []
            self.sketches[name] = replace(self.sketches[name], surveys=0)
        sketch, probed = self.sketches[name], name in self.shapes
        self._forget(name)
        self.sketches[name] = sketch
        self.codes |= {name: Pooled()} if probed else {}
        return [number, *(field for field in own if isinstance(field, PresenceField))]

    def _forget(self, name: str) -> None:
        for table in self.sketches, self.shapes, self.codes:
            table.pop(name, None)
        self.commas.discard(name)

    def _find_times(self, parameters: Parameters) -> Parameters:
        """A number that becomes a time keeps its weights, as the time's trend."""
        encoding = parameters.encoding
        draft, undecided = Draft(parameters), undecided_names(encoding)
        for field in encoding.of(NumberField):
            name, sketch = field.name, self.sketches.get(field.name)
            if (
                field.declared
                or field.derived
                or name in undecided
                or not (sketch and sketch.mass.any())
            ):
                continue
            if to_seconds := time_scale(sketch.quantiles()):
                factor, offset = to_seconds
                self._forget(name)
                self.sketches[name] = replace(sketch, edges=sketch.edges * factor + offset)
                trend = TrendField(name, field.centre * factor + offset, field.scale * factor)
                _, *cycles = (time := TimeField(name)).companions()
                draft.replace([time, trend, *cycles])
        return draft.applied()


def _has_other_unit(field: NumberField, quantiles: Array) -> bool:
    if (fitted := field.fitted(quantiles)) is None:
        return False
    moved = abs(fitted.centre - field.centre) > MOVED_SCALES * field.scale
    return moved or abs(math.log(fitted.scale / field.scale)) > math.log(STRETCH)
