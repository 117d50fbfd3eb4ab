"""The cap on how many of one person's records count."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamdp.privacy.entropy import Secret

# A hash key of releases 1.0 and 1.1 is shorter. Under it, a UUID is hashed as it is spelled.
KEY_BYTES, OLD_KEY_BYTES = 40, 32
_match_long_hex = re.compile(
    r"(?:urn:uuid:|[0\\]x|\{)?((?:[0-9a-f]{4}-?){6,}+)\}?", re.ASCII | re.IGNORECASE
).fullmatch


class Period(Struct, frozen=True):
    """The newest period in which a slot was taken. It is stored with its counts."""

    origin: float = 0.0  # when the first one began
    number: int = -1  # how many lengths of a period after that
    used: int = 0  # the periods in which a slot was taken
    open: bool = False


class Counts(Protocol):
    """Exact counts of records used, by keyed hash. Only a period's end evicts any."""

    @property
    def hash_key(self) -> bytes: ...

    @property
    def period(self) -> Period: ...

    def read(self, people: Sequence[int]) -> Mapping[int, int]:
        """The counts of at least those of `people` who have any."""

    def increase(self, charges: Mapping[int, int]) -> None: ...

    def start_over(self, period: Period) -> None:
        """Delete all counts, and store the period, both or neither."""


class CountsInMemory(Secret):
    def __init__(self, hash_key: bytes | None = None) -> None:
        self.hash_key, self.period = hash_key or os.urandom(KEY_BYTES), Period()
        self._counts: Counter[int] = Counter()

    def read(self, people: Sequence[int]) -> Mapping[int, int]:
        return self._counts

    def increase(self, charges: Mapping[int, int]) -> None:
        self._counts.update(charges)

    def start_over(self, period: Period) -> None:
        self.period, self._counts = period, Counter()


def keyed_hashes(
    keys: Sequence[str | None], hash_key: bytes, purpose: bytes = b""
) -> Iterator[int | None]:
    """Two keys with one hash are taken for one, which can only make fewer records count."""
    blank = hashlib.blake2b(key=hash_key, digest_size=8, person=purpose)
    joins_spellings = len(hash_key) == KEY_BYTES
    for key in keys:
        if key is None:
            yield None
            continue
        if joins_spellings and len(key) >= 24 and (digits := _match_long_hex(key)):
            # Without a letter or a dash it would have been read as a number, and lost its zeros.
            key = digits[1].replace("-", "").lower().lstrip("0")
        hasher = blank.copy()
        hasher.update(key.encode(errors="surrogatepass"))
        yield int.from_bytes(hasher.digest(), signed=True)


class Cap(Secret):
    """Charges are held while their batch is open, so a commit never covers unused records."""

    def __init__(self, limit: int, counts: Counts) -> None:
        self._limit = limit
        self._counts = counts
        self._held: Counter[int] = Counter()

    def admit(self, keys: Sequence[str | None], charges: Counter[int]) -> NDArray[np.bool_]:
        """Which slots may count. `charges` is their open batch's, and grows by those."""
        people = list(keyed_hashes(keys, self._counts.hash_key))
        used = self._counts.read([person for person in people if person is not None])
        admitted = np.zeros(len(people), np.bool_)
        for slot, person in enumerate(people):
            if person is not None and used.get(person, 0) + self._held[person] < self._limit:
                self._held[person] += 1
                charges[person] += 1
                admitted[slot] = True
        return admitted

    def settle(self, charges: Counter[int]) -> None:
        """Call when a batch closes, before its noisy values go anywhere."""
        self._counts.increase(charges)
        self._held -= charges
