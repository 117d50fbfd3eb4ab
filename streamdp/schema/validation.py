"""Whether a model document could have been learned. Whoever loads one relies on all of this."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from streamdp.limits import MAX_CLASSES, MAX_FIELDS, MAX_NAME_LENGTH
from streamdp.schema.document import Document, Spread
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.words import LengthField
from streamdp.schema.fit import PERCENTILES, Notes

LARGEST = 1e50  # no learned number comes near it, and its sixth power is still finite
MOST_PLACEHOLDERS = 1000  # of one field
_LEAST_SHARE = 1e-9  # of a class. Workers divide by its square


def faults_in(document: Document) -> Iterator[str]:
    """Take only the first, since each rule relies on those before it."""
    encoding, classes, privacy = document.encoder, document.classes, document.privacy
    if not 2 <= len(classes) <= MAX_CLASSES or len(set(classes)) < len(classes):
        yield f"it must have 2 to {MAX_CLASSES} distinct classes"
    if document.weights.shape != (1 if len(classes) == 2 else len(classes), encoding.size):
        yield "its weights do not fit its terms"
    if document.terms != encoding.terms:
        yield "its terms are not those of its encoder"
    if len(document.id) > MAX_NAME_LENGTH:
        yield f"its id is longer than {MAX_NAME_LENGTH} characters"
    for key in document.__struct_fields__:
        if key not in ("terms", "settings") and not _is_moderate(getattr(document, key)):
            yield f"a number in its {key} is too large"
    if min(document.step, document.records, document.lost, *document.offsets.values()) < 0:
        yield "it has a negative count"
    if not (privacy.epsilon > 0 and 0 <= privacy.delta < 1):
        yield "its epsilon or delta is out of range"
    yield from _faults_in_encoding(encoding)
    yield from _faults_in_spread(document)
    stage = document.training.stage
    is_precise = stage.precision == 0 or stage.precision > 1 / LARGEST
    if not (is_precise and are_sound(stage.notes, encoding, len(classes))):
        yield "its training block does not fit its fields and classes"


def _is_moderate(value: Any) -> bool:
    match value:
        case np.ndarray():
            return bool(np.abs(value).max(initial=0) <= LARGEST)
        case float():
            return abs(value) <= LARGEST
        case int():
            return abs(value) < 2**63
        case Struct():
            return _is_moderate(astuple(value))
        case dict():
            return all(map(_is_moderate, value.values()))
        case tuple():
            return all(map(_is_moderate, value))
    return True


def _faults_in_encoding(encoding: Encoding) -> Iterator[str]:
    numbers = encoding.of(NumberField)
    if len(encoding.names) > MAX_FIELDS:
        yield f"it has more than {MAX_FIELDS:,} fields"
    if len(set(encoding.read_fields)) < len(encoding.read_fields):
        yield "it lists a field twice"
    if encoding.reading not in (1, 2):
        yield "its reading must be 1 or 2"
    if any(field.scale <= 0 for field in numbers):
        yield "a number's scale is not above 0"
    if any(len(field.placeholders) > MOST_PLACEHOLDERS for field in numbers):
        yield f"a number has more than {MOST_PLACEHOLDERS:,} placeholders"
    if not all(field.buckets for field in encoding.of(HashedField)):
        yield "a category has no buckets"
    learned = [field for field in numbers if not field.bounded]  # any bounds may be declared
    if not _is_moderate((*learned, *encoding.of(LengthField), *encoding.pairs)):
        yield "a number in its encoder is too large"


def _faults_in_spread(document: Document) -> Iterator[str]:
    training, spread = document.training, document.spread or Spread()
    by_term = [spread.noise, spread.shares, spread.means, spread.response, training.stage.seniority]
    by_term += astuple(training.preconditioner) if training.preconditioner else ()
    if any(each is not None and each.shape != (document.encoder.size,) for each in by_term):
        yield "its spread does not fit its terms"
    if any(each.shape != (len(PERCENTILES),) for each in spread.percentiles.values()):
        yield f"it must have {len(PERCENTILES)} percentiles of each number"
    if not all(0 <= gap <= 1 for gap in spread.gaps.values()):
        yield "a share in its spread is not between 0 and 1"


def are_sound(notes: Notes, encoding: Encoding, classes: int) -> bool:
    shares, correlations = notes.class_shares, notes.correlations
    return (
        notes.doubts.keys() <= encoding.named.keys()
        and (shares is None or shares.shape == (classes,))
        and (shares is None or _LEAST_SHARE < shares.min() <= shares.max() <= 1)
        and ((0, 0) if correlations is None else correlations.shape) == (len(notes.correlated),) * 2
    )
