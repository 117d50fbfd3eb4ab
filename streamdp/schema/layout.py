"""What to read from each record."""

from dataclasses import dataclass

from streamdp.schema.fields.base import Field


@dataclass(frozen=True)
class Layout:
    """Public: it comes from settings and noisy statistics."""

    fields: tuple[Field, ...]
    label: str | None = None  # None when scoring: every readable record gets label 0
    classes: tuple[str, ...] | None = None  # None for true/false, 1/0, 1/-1 or yes/no
    person: str | None = None
    ignored: frozenset[str] = frozenset()
    list_unknown: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """Of all that is read."""
        names = [*(field.name for field in self.fields), self.label, self.person]
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def number_names(self) -> set[str]:
        """Where a number's spelling is never needed, so that a parser may make a float at once."""
        numbers = {field.name for field in self.fields if field.numeric}
        others = {field.name for field in self.fields if not field.numeric}
        return numbers - others - {self.label, self.person}

    @property
    def list_names(self) -> set[str]:
        """Where a list is one value. Any other list is read as the fields NAME.0, NAME.1 and on."""
        lists = {field.name for field in self.fields if field.many}
        others = {field.name for field in self.fields if not field.many}
        return lists - others - {self.label, self.person}

    def ignores(self, name: str) -> bool:
        """Whether the name, or an object that holds it, is ignored."""
        while name not in self.ignored:
            name, dot, _ = name.rpartition(".")
            if not dot:
                return False
        return True
