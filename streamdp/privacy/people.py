"""The cap on how many of one person's records count."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamdp.privacy.entropy import Secret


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
    def __init__(self, hash_key: bytes) -> None:
        self.hash_key, self.period = hash_key, Period()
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
    for key in keys:
        if key is None:
            yield None
            continue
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
