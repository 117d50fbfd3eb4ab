"""The one rule by which the names of fields match."""

import re

from streamdp.values.scalars import tidy

_GAPS = re.compile(r"[\s_-]+")


def name_key(name: str) -> str:
    """What a field is matched by when no name is spelled exactly alike."""
    return _GAPS.sub(" ", tidy(name).casefold()).strip()
