"""The cap on how many of one person's records count."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from streamdp.privacy.entropy import Secret


class Counts(Protocol):
    """Exact counts of records used, by keyed hash. Nothing is ever evicted."""

    @property
    def hash_key(self) -> bytes: ...

    def read(self, people: Sequence[int]) -> Mapping[int, int]:
        """The counts of at least those of `people` who have any."""

    def increase(self, charges: Mapping[int, int]) -> None: ...


class CountsInMemory(Secret):
    def __init__(self, hash_key: bytes) -> None:
        self.hash_key = hash_key
        self._counts: Counter[int] = Counter()

    def read(self, people: Sequence[int]) -> Mapping[int, int]:
        return self._counts

    def increase(self, charges: Mapping[int, int]) -> None:
        self._counts.update(charges)


class Cap(Secret):
    """Charges are held while their batch is open, so a commit never covers unused records."""

    def __init__(self, limit: int, counts: Counts) -> None:
        self._limit = limit
        self._counts = counts
        self._hasher = hashlib.blake2b(key=counts.hash_key, digest_size=8)
        self._held: Counter[int] = Counter()

    def admit(self, keys: Sequence[str | None], charges: Counter[int]) -> NDArray[np.bool_]:
        """Which slots may count. `charges` is their open batch's, and grows by those."""
        people = [None if key is None else self._hash(key) for key in keys]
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

    def _hash(self, key: str) -> int:
        # Two people who collide share one cap, which only makes them more private.
        hasher = self._hasher.copy()
        hasher.update(key.encode(errors="surrogatepass"))
        return int.from_bytes(hasher.digest(), signed=True)
