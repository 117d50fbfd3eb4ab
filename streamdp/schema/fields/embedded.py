"""A text that holds JSON. It has no terms: the fields inside it are read under dotted names."""

import math
from collections.abc import Callable, Sequence
from typing import Self

from streamdp.schema.fields.base import Field
from streamdp.values.notation import Notation
from streamdp.values.scalars import Scalar


class JsonField(Field, frozen=True):
    key = "json"
    meaning = "JSON, whose own fields are looked for"
    first_format = 3
    holds_json = True

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        return lambda value: math.nan

    @classmethod
    def term_names(cls, fields: Sequence[Self]) -> list[str]:
        return []
