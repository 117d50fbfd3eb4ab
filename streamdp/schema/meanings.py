"""What each field is taken for, in words. They follow from noisy statistics and settings alone."""

from collections.abc import Sequence
from typing import NamedTuple

from streamdp.schema.fields.base import Field
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.presence import PresenceField
from streamdp.schema.fit import Fit

RARELY_HELD = 0.1


class Verdict(NamedTuple):
    text: str
    worrying: bool = False


MUTED = Verdict(
    "muted, since the values hardly repeat so far. For an id that is right, and --ignore silences "
    "this. Amounts or dates would be in an unknown spelling, and text or tags need --field",
    True,
)
DOUBTS = {
    "kind": Verdict(
        "of no clear kind, since too few of the latest records hold a value. Numbers are learned "
        "as numbers, and the rest as categories. To settle it, use --field",
        True,
    ),
    "date_order": Verdict(
        "dates, but the counts do not show whether the day or the month comes first, so dates "
        "that fit both orders teach nothing. Set --date-order",
        True,
    ),
    "decimal": Verdict(
        "numbers such as 1,234, but the counts do not show what the comma means, so those teach "
        "nothing. Set --decimal",
        True,
    ),
}


def verdicts(fit: Fit, *, patient: bool) -> dict[str, Verdict]:
    """While `patient`, a field that is in doubt has none."""
    found = {}
    for name, fields in fit.encoding.named.items():
        if doubt := fit.notes.doubts.get(name):
            if not patient:
                found[name] = DOUBTS[doubt]
        elif any(isinstance(field, HashedField) and field.muted for field in fields):
            found[name] = MUTED
        else:
            found[name] = taken_for(fields)
    return found


def rarely_held(fit: Fit) -> list[str]:
    """The settled fields that few records hold. Means are measured only beside an intercept."""
    encoding = fit.encoding
    return [
        field.name
        for field in encoding.of(PresenceField)
        if encoding.intercept and field.name not in fit.notes.doubts
        if fit.means[encoding.terms_of(field)[0]] < RARELY_HELD
    ]


def taken_for(fields: Sequence[Field]) -> Verdict:
    return Verdict(f"taken for {meaning(fields)}")


def meaning(fields: Sequence[Field]) -> str:
    """Of all the fields of one name."""
    kinds = " and ".join(field.meaning for field in fields if not field.derived)
    parts = [field.meaning for field in fields if field.derived and field.meaning]
    return f"{kinds} (with {', '.join(parts)})" if parts else kinds
