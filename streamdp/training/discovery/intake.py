"""What is done with each stretch of arriving records, while they can still be read again."""

import math

import numpy as np
from msgspec.structs import replace

from streamdp.schema.fields.words import LengthField
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Held, Records
from streamdp.schema.spec import ModelSpec
from streamdp.training import sizes
from streamdp.training.carry import with_fields
from streamdp.training.discovery.kinds import find_kinds
from streamdp.training.discovery.names import find_names, reading_of
from streamdp.training.shares import share_for_counts

_LENGTHS = 2.0 ** np.arange(11)
FAINT_NAMES = 3.0  # standard deviations


class Intake:
    """`fit` is the model as discovery has changed it. None of that is exposed yet."""

    def __init__(
        self, spec: ModelSpec, fit: Fit, held: Held, topic: str | None, *, votes: bool
    ) -> None:
        self.fit, self._spec, self._held, self._votes = fit, spec, held, votes
        self._length = sizes.stretch(spec, topic)
        self._unknown: list[float] = []  # records with unknown names in each stretch, in σ
        held.read_by(reading_of(fit))

    @property
    def stretch_end(self) -> int:
        """Names that are too rare for one stretch show in the sum of several, and need a long one."""
        faint = sum(self._unknown) > FAINT_NAMES * math.sqrt(len(self._unknown))
        return self._held.stretch_start + self._length * (
            4 if faint and len(self._unknown) > 1 else 1
        )

    def inspect(self) -> Records:
        """Ends the open stretch, and returns it."""
        spec, held, start = self._spec, self._held, self._held.stretch_start
        if held.size - start > self._length:
            self._unknown.clear()
        # A short last stretch would need a large share, which the whole batch would then lack.
        if spec.discovers and held.size - start >= min(self._length, held.size / 2):
            if self._votes:
                self.fit, unknown = find_names(spec, self.fit, held)
                self._unknown.append(unknown)
            if self.fit.notes.doubts:
                self.fit = find_kinds(spec, self.fit, held)
            self.fit = _with_lengths(self.fit, held.records(start))
            held.read_by(reading_of(self.fit))
        held.end_stretch()
        return held.records(start)


def _with_lengths(fit: Fit, records: Records) -> Fit:
    """The usual number of words or tags centres a new field's length, and bounds the batch."""
    encoding = fit.encoding
    new = [f for f in encoding.of(LengthField) if not fit.weights[:, encoding.terms_of(f)].any()]
    new = [f for f in new if f.centre.is_integer()]
    if not new:
        return fit
    cuts = {encoding.read_fields[encoding.cell_of(field)]: _LENGTHS for field in new}
    noisy = records.histograms(cuts, share_for_counts(records, len(new), 0.02, 0.02))
    counts = noisy.values[:, 2:] * (noisy.values[:, 2:] > 4 * noisy.std)
    centres = {
        field: replace(field, centre=round(float(own @ _LENGTHS / own.sum() * 1.3), 2) + 0.001)
        for field, own in zip(new, counts, strict=True)
        if own.any()
    }
    return with_fields(fit, [centres.get(field, field) for field in encoding.fields])
