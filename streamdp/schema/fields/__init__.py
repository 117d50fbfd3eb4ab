"""The kinds of field, one in each file. base.py has their interface.

A kind is a set of formulas. Other packages apply them to raw values, but a kind keeps no value
and knows of no record. docs/development.md shows how to add one.
"""

from streamdp.schema.fields import categories, hashed, listed, numbers, presence, raw, times, words
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.embedded import JsonField
from streamdp.schema.fields.units import UnitField

# Terms follow this order, so a new kind goes last.
KINDS: tuple[type[Field], ...] = (
    raw.RawField,
    numbers.NumberField,
    listed.ListedField,
    hashed.HashedField,
    categories.CategoryField,
    words.TagsField,
    words.TextField,
    words.LengthField,
    times.TimeField,
    times.TrendField,
    times.CycleField,
    presence.PresenceField,
    UnitField,
    JsonField,
)
