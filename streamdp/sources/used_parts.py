"""Finds, by their content, how far the parts of an input have been used."""

import hmac
import os
import struct
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from streamdp.errors import PrivacyError
from streamdp.sources.fingerprint import DIGEST_BYTES, WAY_ON, Fingerprint
from streamdp.sources.ledger import FileEntry, OldCut
from streamdp.sources.parts import Part
from streamdp.sources.records import chunks_of
from streamdp.sources.table import Table

MOST_ABSENT = 10_000  # parts that are remembered after they have gone
TELLING_RECORDS = 8  # fewer may well be the same in two parts by chance
_PACKED = struct.Struct(f"<Q{DIGEST_BYTES}s?4Q")


class UsedPart(NamedTuple):
    records: int
    digest: bytes  # of those records, as a Fingerprint gives it
    has_old_cut: bool = False
    # Keyed hashes, which are 0 if they are not known.
    path: int = 0
    name: int = 0
    head: int = 0  # of its first record
    stamp: int = 0  # only if it was used to its end, and then it need not be read again


ByCount = dict[int, list[UsedPart]]


class UsedParts:
    """The account of one stream. `present` is keyed by the place in the table's list of parts."""

    def __init__(self, table: Table, entry: FileEntry, used: int, old_cut: OldCut) -> None:
        self._table, self._old_cut = table, old_cut
        self.key = entry.key or os.urandom(32)
        self.present: dict[int, UsedPart] = {}
        stored = [UsedPart(*row) for row in _PACKED.iter_unpack(entry.parts)]
        if used and not stored:  # it was read as one file or pipe
            stored = [UsedPart(used, entry.digest[:DIGEST_BYTES], old_cut.records > 0, entry.path)]
        self._absent = dict.fromkeys(stored)

    def hash(self, text: str | bytes) -> int:
        return int.from_bytes(hmac.digest(self.key, os.fsencode(text), "sha256")[:8])

    def placed(self, used: UsedPart, part: Part, *, is_whole: bool) -> UsedPart:
        path, name, stamp = map(self.hash, (part.real_path, part.name, part.stamp))
        return used._replace(path=path, name=name, stamp=stamp * is_whole)

    def cut_of(self, used: UsedPart) -> OldCut:
        return self._old_cut if used.has_old_cut else OldCut()

    def packed(self) -> bytes:
        kept = [*list(self._absent)[-MOST_ABSENT:], *self.present.values()]
        return b"".join([_PACKED.pack(*each) for each in kept])

    def locate(self) -> None:
        """Fills `present`. Each used part is found at most once, and first under its own name.

        Raises PrivacyError if one is found nowhere, and other records now have its name.
        """
        parts, named = self._table.parts, defaultdict[int, list[UsedPart]](list)
        for each in self._absent:
            named[each.path].append(each)
            named[each.name].append(each)
        own = [named[self.hash(part.real_path)] + named[self.hash(part.name)] for part in parts]
        for index, part in enumerate(parts):
            for each in self._absent.keys() & own[index]:
                if each.stamp == self.hash(part.stamp) and index not in self.present:
                    self._claim(index, each, each.head, is_whole=True)
        for has_old_cut in {each.has_old_cut for each in self._absent}:
            for index, entries in enumerate(own):
                if index not in self.present:
                    self._search(index, self._by_head(entries, has_old_cut), has_old_cut, True)
            others = self._by_head(self._absent, has_old_cut)
            for index in range(len(parts)):
                if index not in self.present and self._absent:
                    self._search(index, others, has_old_cut, False)
        for index, entries in enumerate(own):
            if index not in self.present and self._absent.keys() & entries:
                raise PrivacyError(
                    f"{parts[index].path} has changed: it no longer begins with the records that "
                    "the state has used of it. Put it back as it was, or take it out. Give a file "
                    "of new records a new name"
                )
        if any(not each.path for each in self._absent):
            raise PrivacyError(
                f"none of these files begins with the records that the state has used. {WAY_ON}"
            )

    def _by_head(self, entries: Iterable[UsedPart], has_old_cut: bool) -> dict[int, ByCount]:
        found: dict[int, ByCount] = {}
        for each in self._absent.keys() & entries:
            if each.has_old_cut == has_old_cut:
                found.setdefault(each.head, {}).setdefault(each.records, []).append(each)
        return found

    def _search(
        self, index: int, by_head: dict[int, ByCount], has_old_cut: bool, is_own: bool
    ) -> None:
        """Claims the longest of these that the part begins with."""
        if not by_head:
            return
        fingerprint, found = Fingerprint(self.key, b"", 0), list[UsedPart]()
        counts: ByCount = {}
        old_cut, head, seen = self._old_cut if has_old_cut else None, 0, 0
        with self._table.reading(self._table.parts[index], old_cut=old_cut) as reader:
            for texts, _ in chunks_of(reader):
                if not seen:
                    head = self.hash(texts[0])
                    for each_head in by_head if is_own else (0, head):
                        counts |= by_head.get(each_head, {})
                fingerprint.add(texts, ended=reader.ended)
                before, seen = seen, seen + len(texts)
                for count in sorted(count for count in counts if before < count <= seen):
                    digests = fingerprint.digests_at(count, partly=is_own)
                    found += [each for each in counts[count] if each.digest in digests]
                if seen > max(counts, default=0):
                    break
        for each in reversed(found):
            is_whole = each.records == seen
            is_sure = is_own or is_whole or not each.stamp or each.records >= TELLING_RECORDS
            if is_sure and each in self._absent:
                self._claim(index, each, head, is_whole=is_whole)
                return

    def _claim(self, index: int, used: UsedPart, head: int, *, is_whole: bool) -> None:
        del self._absent[used]
        part = self._table.parts[index]
        self.present[index] = self.placed(used._replace(head=head), part, is_whole=is_whole)
