"""The encoder, its shaping and the weights, which discovery must change together."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdp.learning.encoder import Array
from streamdp.learning.encoding import TERMS_PER_NUMBER, Encoding, HashedField, NumberField
from streamdp.learning.optimiser import Iterates
from streamdp.learning.scales import Rescaling
from streamdp.learning.shaping import NUMBER_GAINS, Shaping, first_shaping, row_length

# A field whose terms vary little gets a larger gain, by this power of their variance.
EQUALISING_POWER = -0.45
LEAST_VARIANCE = 0.05


class Basis(Struct, frozen=True):
    encoding: Encoding
    shaping: Shaping | None
    iterates: Iterates

    @classmethod
    def blank(cls, encoding: Encoding, rows: int) -> "Basis":
        return cls(encoding, first_shaping(encoding), Iterates.zeros(rows, encoding.size))

    def with_fields(self, names: Sequence[str], buckets: int) -> "Basis":
        """Until its type is known, a field is read both as a number and as text."""
        old = self.encoding
        numbers = (*old.numbers, *map(NumberField, names))
        hashed = (*old.hashed, *(HashedField(name, text_only=True) for name in names))
        return self._moved(replace(old, numbers=numbers, hashed=hashed, buckets=buckets))

    def with_types(self, numbers: Collection[str], categories: Collection[str]) -> "Basis":
        old = self.encoding
        hashed = tuple(
            HashedField(field.name) if field.name in categories else field
            for field in old.hashed
            if field.name not in numbers
        )
        kept = tuple(field for field in old.numbers if field.name not in categories)
        return self._moved(
            replace(old, numbers=kept, hashed=hashed, buckets=old.buckets * bool(hashed))
        )

    def with_muted(self, verdicts: Mapping[str, bool]) -> "Basis":
        hashed = tuple(
            replace(field, muted=verdicts.get(field.name, field.muted))
            for field in self.encoding.hashed
        )
        return replace(self, encoding=replace(self.encoding, hashed=hashed))

    def with_scales(self, changes: Mapping[int, tuple[Rescaling, float]]) -> "Basis":
        """For some numbers, by index: the new scale, and the share of records that hold one."""
        encoding, old = self.encoding, self.iterates
        assert self.shaping is not None
        numbers, length = list(encoding.numbers), row_length(encoding)
        mean, gain = self.shaping.mean.copy(), self.shaping.gain.copy()
        weights = np.array([old.current, old.velocity, old.average])
        for index, (change, present) in changes.items():
            at = encoding.number_terms.start + index + len(numbers) * np.arange(TERMS_PER_NUMBER)
            moved = weights[..., at] @ change.carry.T
            if encoding.intercept:
                lost = weights[..., at] @ change.old_means - moved @ change.new_means
                weights[..., -1] += present * lost
                mean[at] = present * change.new_means
            weights[..., at] = moved
            numbers[index] = change.field
            gain[at] = (
                NUMBER_GAINS / length * (change.variance + LEAST_VARIANCE) ** EQUALISING_POWER
            )
        return Basis(
            replace(encoding, numbers=tuple(numbers)),
            Shaping(mean, gain),
            Iterates(weights[0], weights[1], weights[2], old.steps),
        )

    def _moved(self, encoding: Encoding) -> "Basis":
        """Terms that stay keep their weights and their shaping."""
        sources = encoding.sources_in(self.encoding)

        def move(values: Array, fresh: Array) -> Array:
            return np.where(sources >= 0, values[..., sources], fresh) if values.size else fresh

        blank, old = Basis.blank(encoding, len(self.iterates.current)), self.iterates
        shaping, zeros = blank.shaping, blank.iterates.current
        if self.shaping and shaping:
            gain = self.shaping.gain * (row_length(self.encoding) / row_length(encoding))
            if encoding.intercept:
                gain[-1] = shaping.gain[-1]
            shaping = Shaping(move(self.shaping.mean, shaping.mean), move(gain, shaping.gain))
        current, velocity, average = (
            move(w, zeros) for w in (old.current, old.velocity, old.average)
        )
        return Basis(encoding, shaping, Iterates(current, velocity, average, old.steps))
