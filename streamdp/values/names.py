"""The key by which a field's name matches when `name_key` finds no match either."""

import re

from streamdp.values.scalars import name_key

# x1_1 and x11 stay apart.
_JOINT = re.compile(r"(?<![0-9])[ .]+|[ .]+(?![0-9])")


def loose_key(name: str) -> str:
    """order_total, orderTotal and order.total have the same."""
    return _JOINT.sub("", name_key(name))
