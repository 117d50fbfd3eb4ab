"""Tells which of a record's dotted names stands for each of a layout's."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamdp.formats import reasons
from streamdp.formats.caches import BoundedCache
from streamdp.limits import MAX_NAME_LENGTH
from streamdp.schema.layout import Layout
from streamdp.values.names import holders_of, loose_key, unwrapped
from streamdp.values.scalars import name_key

UNWRAPPED, LOOSE, RESPELLED, EXACT = range(4)
_CACHE_BYTES = 4 << 20


class Role(NamedTuple):
    """What a layout makes of one name."""

    known_as: str | None
    closeness: int
    is_ignored: bool
    is_holder: bool  # of names that are read
    is_list: bool | None  # whether a list is one value, or has positions. None: by its items

    @property
    def is_unread(self) -> bool:
        return self.is_ignored and not (self.known_as or self.is_holder)


class Match(NamedTuple):
    sources: dict[str, str]  # for each of the layout's names that the record holds
    unknown: tuple[str, ...]  # sorted, and with any spelling that lost to a closer one
    has_holder: bool


class Matcher:
    """With `any_case`, names match in any letter case even under the rules of model format 1."""

    def __init__(self, layout: Layout, any_case: bool) -> None:
        self._key = name_key if any_case else layout.key
        self._layout, self._lists, names = layout, layout.list_names, layout.names
        self._names = set(names)
        self._by_key = {self._key(name): name for name in reversed(names)}
        plain = self._names.difference(layout.json_names) if layout.notation else ()
        loose = {name: loose_key(unwrapped(name)) for name in plain}
        counts = Counter(loose.values())
        self._by_loose_key = {key: name for name, key in loose.items() if counts[key] == 1}
        holders = [holder for name in names for holder in holders_of(name)]
        self._holders = set(map(loose_key, [*holders, *layout.json_names]))
        self.reads_holder = not self._holders.isdisjoint(map(loose_key, names))
        self.roles = BoundedCache(self._role, _CACHE_BYTES)
        self.matches = BoundedCache(self._match, _CACHE_BYTES)

    def _role(self, name: str) -> Role:
        # A model that held a lone surrogate could not be written.
        if len(name) > MAX_NAME_LENGTH or name.encode(errors="replace").decode() != name:
            raise reasons.Unreadable(reasons.BAD_NAME)
        layout, loose = self._layout, loose_key(name)
        is_ignored, closeness, known = layout.ignores(name), EXACT, None
        if name in self._names:
            known = name
        elif name not in layout.ignored:
            closeness, known = RESPELLED, self._by_key.get(self._key(name))
        if not (known or is_ignored):
            spellings = unwrapped(name), unwrapped(name, brief=True)
            keys = (loose if each == name else loose_key(each) for each in spellings)
            if known := next(filter(None, map(self._by_loose_key.get, keys)), None):
                own_key = loose_key(name.rpartition(".")[2])
                closeness = LOOSE if loose_key(known).endswith(own_key) else UNWRAPPED
        is_list = True if known in self._lists else False if layout.is_vector(name) else None
        return Role(known, closeness, is_ignored, loose in self._holders, is_list)

    def _match(self, keys: Sequence[Any]) -> Match | None:
        """None if a key is no text."""
        if not all(isinstance(key, str) for key in keys):
            return None
        # Equal keys share this answer, so it must not depend on how a subclass of str prints.
        roles = {name: self.roles[name] for name in sorted(map(str.__str__, keys))}
        # In {"value": 5, "unit": "lb"}, the value is no mere wrapper.
        siblings = Counter(name.rpartition(".")[0] for name in roles)
        sources = {
            role.known_as: name
            for name, role in sorted(roles.items(), key=lambda each: each[1].closeness)
            if role.known_as
            if role.closeness != UNWRAPPED or siblings[name.rpartition(".")[0]] == 1
        }
        used = set(sources.values())
        unknown = (name for name, role in roles.items() if not (name in used or role.is_ignored))
        return Match(sources, tuple(unknown), any(role.is_holder for role in roles.values()))
