"""Why a record is rejected. Each text is fixed, so it can hold nothing of the record."""

import difflib
from collections.abc import Sequence

from streamdp.formats.base import Rejection
from streamdp.limits import MAX_FIELDS, MAX_NAME_LENGTH, MAX_NESTING, MAX_RECORD_BYTES, MAX_VALUES
from streamdp.values.scalars import canonical_text, match_key, to_number

TOO_LONG = Rejection(f"longer than {MAX_RECORD_BYTES >> 20} MiB")
TOO_DEEP = Rejection(f"nested more than {MAX_NESTING} deep")
TOO_MANY_FIELDS = Rejection(f"more than {MAX_FIELDS} fields")
TOO_MANY_VALUES = Rejection(f"more than {MAX_VALUES} values")
LONG_PATHS = Rejection("too many fields inside objects or lists with long names")
BAD_NAME = Rejection(f"a field name is not Unicode text of at most {MAX_NAME_LENGTH} characters")
TOMBSTONE = Rejection("tombstone")
NOT_UTF8 = Rejection("invalid UTF-8")
NOT_IN_ENCODING = Rejection("text in another encoding (name it with --encoding, such as cp1252)")
NOT_JSON = Rejection("invalid JSON")
NOT_AN_OBJECT = Rejection("not an object")
STRAY_QUOTE = Rejection("stray quote")
ESCAPED_QUOTE = Rejection("a backslash before a quote (set escape to backslash)")
TOO_FEW_CELLS = Rejection("fewer cells than columns")
TOO_MANY_CELLS = Rejection("more cells than columns")
BAD_WEIGHT = Rejection("the weight is not a finite number of 0 or more")

# These come with the name of a declared field.
NOT_A_NUMBER = "not a number"
AMBIGUOUS_NUMBER = "ambiguous comma (set decimal to '.' or ',')"
MISSING_LABEL = "missing label"
UNDECLARED_LABEL = "undeclared label"
ROUNDED_KEY = "a key that may have lost digits as a float (give keys as text or integers)"

# What an undeclared label most likely means.
MISTYPED_CLASS = (
    f"{UNDECLARED_LABEL}, spelled nearly like a class (check the spelling in --classes)"
)
NUMERIC_LABEL = (
    f"{UNDECLARED_LABEL}, a number (streamdp predicts classes, not amounts: see --classes)"
)
NO_CLASSES = (
    f"{UNDECLARED_LABEL}, neither 0/1, true/false nor yes/no (list the values in --classes)"
)
_LONGEST_CLASS = 100


def label_fault(classes: Sequence[str] | None, label: object) -> str:
    if (text := canonical_text(label)) is None:
        return MISSING_LABEL
    if to_number(text) is not None:
        return NUMERIC_LABEL
    if classes is None:
        return NO_CLASSES
    keys = [match_key(each) for each in classes]
    near = difflib.get_close_matches(text[:_LONGEST_CLASS].lower(), keys, n=1, cutoff=0.7)
    return MISTYPED_CLASS if near else UNDECLARED_LABEL


class Unreadable(Exception):
    """Carries a rejection out of the reading of one record."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection)
        self.rejection = rejection
