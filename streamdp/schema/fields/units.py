"""The unit or currency of a number that comes in several, such as MB and GB."""

from collections.abc import Iterable

from streamdp.schema.fields.base import Field
from streamdp.schema.fields.words import TagsField
from streamdp.values.notation import Notation
from streamdp.values.scalars import Scalar

_NOTATION = Notation(units=True, whole_units=True)


class UnitField(TagsField, frozen=True):
    """The unit is the value's one tag."""

    key = "units"
    meaning = "its unit as a category, since it has several, which are not converted"
    word = ""  # it cannot be declared
    first_format = 3
    usual_items, gain = 1.0, 1.0

    def companions(self) -> list[Field]:
        return []

    def split(self, value: Scalar) -> Iterable[Scalar]:
        unit = unit_of(value)
        return [] if unit is None else [unit]


def unit_of(value: Scalar) -> str | None:
    unit = _NOTATION.unit(value) if isinstance(value, str) else None
    return unit and unit.upper()
