"""What each field is taken for, in words. They follow from noisy statistics and settings alone."""

from collections.abc import Sequence
from typing import NamedTuple

from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import MISSING_BIN, Field
from streamdp.schema.fields.hashed import HashedField
from streamdp.training.discovery import Discovery
from streamdp.training.field_statistics import undecided_names

MOSTLY_MISSING = 0.9


class Verdict(NamedTuple):
    text: str
    worrying: bool = False


MUTED = Verdict(
    "muted, since the values hardly repeat so far. For an id that is right, and --ignore silences "
    "this. Amounts or dates would be in an unknown spelling, and text or tags need --field",
    True,
)
UNDECIDED = Verdict(
    "of no clear kind so far, since too few records have held a value. Numbers are learned as "
    "numbers, and the rest as categories. To settle it, use --field",
    True,
)
DOUBTS = {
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


def verdicts(discovery: Discovery, encoding: Encoding, *, final: bool) -> dict[str, Verdict]:
    """A field that is still being surveyed has none, unless the input has ended."""
    statistics, undecided, found = discovery.statistics, undecided_names(encoding), {}
    for name, fields in encoding.named.items():
        surveyed = not final and (name in statistics.sketches or name in statistics.otherwise)
        doubt = statistics.doubt_about(name)
        if surveyed and (doubt or name in undecided or name in statistics.otherwise):
            continue
        if doubt or name in undecided:
            found[name] = DOUBTS[doubt] if doubt else UNDECIDED
        elif any(isinstance(field, HashedField) and field.muted for field in fields):
            found[name] = MUTED
        elif (usual := discovery.watch.usual.get(name)) is not None and (
            usual[MISSING_BIN] > MOSTLY_MISSING
        ):
            found[name] = Verdict(f"{taken_for(fields).text}, which few records hold", True)
        else:
            found[name] = taken_for(fields)
    return found


def taken_for(fields: Sequence[Field]) -> Verdict:
    return Verdict(f"taken for {meaning(fields)}")


def meaning(fields: Sequence[Field]) -> str:
    """Of all the fields of one name."""
    kinds = " and ".join(field.meaning for field in fields if not field.derived)
    parts = [field.meaning for field in fields if field.derived and field.meaning]
    return f"{kinds} (with {', '.join(parts)})" if parts else kinds
