"""The ways in which one field's dotted name may be spelled. docs/model.md gives the rules."""

import re

from streamdp.values.scalars import name_key

# In a name, these stand for all the objects of a list: items.*.sku and items.+.price.
EACH, SUM = "*", "+"

# x1_1 and x11 stay apart. Each pattern starts at a separator, which is found quickly.
_JOINT = re.compile(r"[ .](?:(?<![0-9].)[ .]*|[ .]*(?![0-9]))")
_SPACE = re.compile(r" (?:(?<![0-9] )|(?![0-9]))")
_TYPES = "boolean|int|integer|long|float|double|string|bytes|array|map|timestamp"
# Avro's unions and named records, MongoDB's $numberLong, and Protobuf's and Firestore's values.
_WRAPPER = re.compile(
    rf"\.(?:{_TYPES}|value|(?:{_TYPES}|bool|number)_?[vV]alue|\$\w+"
    r"|(?:com|org|net|io)(?:\.[a-z]\w*)+\.[A-Z]\w*)(?=\.|$)"
)
_BRIEF_WRAPPER = re.compile(r"\.(?:(?:N|S|BOOL|SS|M|L)(?=\.|$)|0$)")  # DynamoDB's, or a list


def loose_key(name: str) -> str:
    """order_total, orderTotal and order.total have the same."""
    return _JOINT.sub("", name_key(name))


def dotted_key(name: str) -> str:
    """Like `loose_key`, but it keeps the dots that lead into objects."""
    return _SPACE.sub("", name_key(name))


def unwrapped(name: str, *, brief: bool = False) -> str:
    """Without the parts that only name a type, as in total.double, or if `brief` in total.N."""
    return (_BRIEF_WRAPPER if brief else _WRAPPER).sub("", name)


def holders_of(name: str) -> list[str]:
    """The names of the objects that hold it, outermost first."""
    return [name[:place] for place, character in enumerate(name) if character == "."]


def is_pooled(name: str) -> bool:
    return f".{EACH}." in name or f".{SUM}." in name
