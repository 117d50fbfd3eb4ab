"""What is done with each stretch of arriving records, while they can still be read again."""

import math
from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from streamdp.limits import MAX_ITEMS
from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.embedded import JsonField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.presence import PresenceField
from streamdp.schema.fields.words import LengthField, TagsField, TextField
from streamdp.schema.fit import Doubt, Fit
from streamdp.schema.queries import Held, Records
from streamdp.schema.spec import ModelSpec
from streamdp.training import sizes
from streamdp.training.carry import with_fields
from streamdp.training.discovery.kinds import OFTEN_ABSENT, find_kinds
from streamdp.training.discovery.names import find_names, reading_of, room_for_fields, with_names
from streamdp.training.discovery.profile import Profile
from streamdp.training.discovery.spellings import look_again, with_spellings
from streamdp.training.shares import share_for_counts

FAINT_NAMES, SURE_COUNT = 3.2, 4.0  # standard deviations
KIND_RECORDS = 1800  # that show the kind of one field, at the usual noise
OUTWEIGHS = 2.0  # times the records that the model is worth
LONG_STRETCH = 4  # usual ones
# A stretch is kept raw, and with every name that its records hold and the model does not.
STRETCH_BYTES, VALUE_BYTES, UNKNOWN_BYTES = 64 << 20, 32, 128
FADED = 0.5  # of the records that used to hold a number. With fewer, its kind may be another
GONE = 0.02  # of all records
_LENGTHS = np.exp2(np.arange(MAX_ITEMS.bit_length()), dtype=np.float64)


class Intake:
    """`fit` is the model as discovery has changed it. None of that is exposed yet."""

    def __init__(
        self,
        spec: ModelSpec,
        fit: Fit,
        held: Held,
        topic: str | None,
        *,
        votes: bool,
        longest: int | None = None,
    ) -> None:
        if votes and not fit.encoding.fields:  # what is declared needs no vote
            fit = with_names(spec, fit, (), voted=False)
        self.fit, self._spec, self._held, self._votes = fit, spec, held, votes
        usual = sizes.stretch(spec, topic)
        self._usual = self._length = usual if fit.notes.doubts else min(usual, longest or usual)
        if votes:  # until a count shows how many unknown names a record brings along
            self._length = min(self._usual, 2 * sizes.STRETCH)
        elif fit.notes.doubts and not (fit.precision or spec.plain):
            # A field in doubt is slow to read, and few fields need few records.
            enough = spec.slots_for(round(KIND_RECORDS * math.sqrt(len(fit.notes.doubts))), topic)
            self._length = min(self._usual, max(enough, KIND_RECORDS))
        # While a stretch can outweigh all before it, it shows spellings that those could not.
        noise = spec.plan.for_topic(topic).noise_multiplier
        self._outweighing = round(OUTWEIGHS * math.sqrt(fit.precision) * noise)
        if not spec.plain and self._outweighing <= usual and self._unspelled():
            self._length = max(self._length, self._outweighing)
        self._unknown: list[Array] = []  # each stretch's counts of unknown names, in σ
        # Whose kinds are not put in doubt: once in a batch is enough, and never if declared.
        self._spared = {*spec.declared.names, *spec.overrides.names}
        held.read_by(reading_of(fit))

    @property
    def stretch_end(self) -> int:
        return self._held.stretch_start + self._length

    def inspect(self) -> Records:
        """Ends the open stretch, and returns it."""
        spec, held, start = self._spec, self._held, self._held.stretch_start
        # A short last stretch would need a large share, which the whole batch would then lack.
        is_long_enough = held.size - start >= min(self._usual, self._length, held.size) / 2
        if is_long_enough and (spec.discovers or not spec.plain):
            if start or self.fit.precision:
                self._doubt_faded_numbers()
            opened = self.fit.encoding.of(JsonField)
            self._find_names()
            self._find_kinds_and_spellings()
            if self.fit.encoding.of(JsonField) != opened:  # more names have come into view
                self._find_names()
                self._find_kinds_and_spellings()
            self.fit = _with_lengths(self.fit, held.records(start))
        held.end_stretch()
        held.read_by(reading_of(self.fit))
        return held.records(start)

    def _find_names(self) -> None:
        """Names too rare for one stretch show in the sum of several, and then get a long one."""
        spec, fit = self._spec, self.fit
        is_full = fit.notes.left_out and not room_for_fields(spec, fit.encoding)
        if is_full or not (self._votes or (fit.encoding.of(JsonField) and spec.plan.finds_names)):
            self._length = self._usual
            return
        self.fit, unknown = find_names(spec, fit, self._held)
        was_long = self._length > self._usual
        self._unknown = [] if was_long else [*self._unknown, unknown.deviations]
        count, wanted = len(self._unknown), self._usual
        if count > 1 and np.sum(self._unknown, axis=0).max() > FAINT_NAMES * math.sqrt(count):
            wanted *= LONG_STRETCH
        each = VALUE_BYTES * len(self.fit.encoding.names) + UNKNOWN_BYTES * unknown.most_names
        self._length = min(wanted, max(sizes.STRETCH, STRETCH_BYTES // each))

    def _find_kinds_and_spellings(self) -> None:
        """Numbers have been read as they will be, so a table of those needs no second reading."""
        spec, held, before = self._spec, self._held, self.fit.encoding
        is_first = not held.stretch_start and 2 * held.size >= self._outweighing
        unspelled, profiles = self._unspelled() * is_first, dict[str, Profile]()
        if self.fit.notes.doubts:
            self.fit, profiles = find_kinds(spec, self.fit, held)
            # A category of model format 1 would lose its weights to new spellings.
            kept = {field.name for field in before.of(HashedField) if not field.text_only}
            profiles = {name: each for name, each in profiles.items() if name not in kept}
        if unspelled:
            profiles |= look_again(self.fit, held, unspelled)
        if profiles:
            self.fit = with_spellings(spec, self.fit, held, profiles)
        if not {*before.read_fields}.issuperset(self.fit.encoding.read_fields):
            held.read_by(reading_of(self.fit))

    def _unspelled(self) -> list[str]:
        """The settled categories and texts, and at first the declared numbers too."""
        fit = self.fit
        return list(
            dict.fromkeys(
                field.name
                for field in fit.encoding.read_fields
                if field.name not in fit.notes.doubts and fit.encoding.reading > 1
                if isinstance(field, TextField)
                or (isinstance(field, HashedField) and not field.muted)
                or (isinstance(field, NumberField) and field.declared and not fit.precision)
            )
        )

    def _doubt_faded_numbers(self) -> None:
        """A number that has turned to text reads as missing. So it is looked at as a new field."""
        spec, fit, held = self._spec, self.fit, self._held
        if not room_for_fields(spec, fit.encoding):
            return
        names = _faded(fit, held.records(held.stretch_start), {*self._spared, *fit.notes.doubts})
        if not names:
            return
        self._spared.update(names)
        fields = list(fit.encoding.fields)
        for name in names:
            fields.append(PresenceField(name))
            if not any(isinstance(field, HashedField) for field in fit.encoding.named[name]):
                fields.append(HashedField(name, spec.buckets, text_only=True))
        doubts: dict[str, Doubt] = dict.fromkeys(names, "kind")
        fit = replace(fit, notes=replace(fit.notes, doubts=fit.notes.doubts | doubts))
        self.fit = with_fields(fit, dict.fromkeys(fields))
        held.read_by(reading_of(self.fit))


def _faded(fit: Fit, records: Records, spared: Collection[str]) -> list[str]:
    """The numbers that far fewer of these records hold than the model is used to."""
    encoding = fit.encoding
    numbers = [f for f in encoding.of(NumberField) if f.numeric and f.name not in spared]
    if not numbers:
        return []
    usual = {f.name: fit.means[encoding.terms_of(f)[0]] for f in encoding.of(PresenceField)}
    share = share_for_counts(records, len(numbers), 0.04, 0.01)
    noisy = records.histograms(dict.fromkeys(numbers, np.empty(0)), share)
    bar = SURE_COUNT * noisy.std * (1 + records.pure)
    return [
        field.name
        for field, (missing, present) in zip(numbers, noisy.values, strict=True)
        if FADED * usual.get(field.name, 1) * (missing + present) - present > bar
        # Small batches may have got used to the loss before any one of them could show it.
        or (encoding.intercept and usual.get(field.name, 1) < GONE and present < bar)
    ]


def _with_lengths(fit: Fit, records: Records) -> Fit:
    """The usual number of words or tags centres a new field's length, and bounds the batch."""
    encoding = fit.encoding
    new = {
        field: length
        for field in encoding.of(TagsField)
        for length in field.companions()
        if length in encoding.named[field.name]
        and not fit.weights[:, encoding.terms_of(length)].any()
    }
    if not new:
        return fit
    share = share_for_counts(records, len(new), 0.02, 0.02)
    noisy = records.histograms(dict.fromkeys(new, _LENGTHS), share)
    centred: dict[Field, Field] = {}
    absent: list[Field] = []
    for length, counts in zip(new.values(), noisy.values, strict=True):
        missing, _, *by_length = sure = counts * (counts > SURE_COUNT * noisy.std)
        if any(by_length):
            mean = np.average(1.5 * _LENGTHS - 0.5, weights=by_length)  # the middles of the bins
            centred[length] = LengthField(length.name, round(float(mean), 2))
        if missing > OFTEN_ABSENT * sure.sum():
            absent.append(PresenceField(length.name))
    fields = [centred.get(field, field) for field in encoding.fields]
    return with_fields(fit, dict.fromkeys([*fields, *absent]))
