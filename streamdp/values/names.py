"""The one rule by which the names of fields match."""

import re

from streamdp.values.scalars import tidy

_GAPS = re.compile(r"[\s_-]+")


def name_key(name: str) -> str:
    """Return the key by which a field's name matches when no name is spelled exactly alike."""
    return _GAPS.sub(" ", tidy(name).casefold()).strip()
