"""Collects changes to a model's fields, so that a wide model is rebuilt once for all of them."""

from collections.abc import Sequence
from itertools import count

from streamdp.limits import MAX_WEIGHTS
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.times import CycleField
from streamdp.training.parameters import Parameters


class Draft:
    def __init__(self, parameters: Parameters) -> None:
        encoding, self._parameters = parameters.encoding, parameters
        self._places = count()
        self._named: dict[str, dict[int, Field]] = {name: {} for name in encoding.names}
        for field in encoding.fields:
            self._named[field.name][next(self._places)] = field
        self._room = MAX_WEIGHTS // len(parameters.iterates.current) - encoding.size  # in terms
        self.own_buckets = own_buckets(encoding.fields)

    def of(self, name: str) -> list[Field]:
        return list(self._named[name].values())

    def has_room(self, fields: Sequence[Field]) -> bool:
        return _own_terms(fields) <= self._room

    def add(self, field: Field) -> None:
        self._put(next(self._places), field)

    def add_if_room(self, field: Field) -> bool:
        if fits := self.has_room([field]):
            self.add(field)
        return fits

    def remove(self, field: Field) -> None:
        for place in [p for p, each in self._named[field.name].items() if each == field]:
            self._take(place, field.name)

    def replace(self, fields: Sequence[Field]) -> None:
        """With all the fields of one name. One that stays of its kind keeps its place."""
        name = fields[0].name
        kinds = {place: type(self._take(place, name)) for place in sorted(self._named[name])}
        for field in fields:
            alike = (place for place, kind in kinds.items() if kind is type(field))
            if (place := next(alike, None)) is not None:
                del kinds[place]
                self._put(place, field)
            elif isinstance(field, CycleField):
                self.add_if_room(field)
            else:
                self.add(field)

    def applied(self) -> Parameters:
        fields = {place: field for own in self._named.values() for place, field in own.items()}
        return self._parameters.with_fields(fields[place] for place in sorted(fields))

    def _put(self, place: int, field: Field) -> None:
        self._named[field.name][place] = field
        self._room -= _own_terms([field])
        self.own_buckets += own_buckets([field])

    def _take(self, place: int, name: str) -> Field:
        field = self._named[name].pop(place)
        self._room += _own_terms([field])
        self.own_buckets -= own_buckets([field])
        return field


def own_buckets(fields: Sequence[Field]) -> int:
    return sum(field.buckets for field in fields if type(field) is CategoryField)


def _own_terms(fields: Sequence[Field]) -> int:
    return sum(len(f.term_names([f])) for f in fields if type(f) is not HashedField)
