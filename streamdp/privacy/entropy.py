"""Random bits, and the rule that whatever holds a secret stays in this process."""

import os
import warnings
from typing import NoReturn, Protocol
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

_holders: "WeakSet[Forgetful]" = WeakSet()


class Forgetful(Protocol):
    def forget(self) -> None:
        """Drop drawn noise, pending records and un-noised statistics."""


def forget_on_fork(holder: Forgetful) -> None:
    _holders.add(holder)


def _forget_all() -> None:
    for holder in list(_holders):
        holder.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)


class Secret:
    """Holds noise or un-noised data, so it cannot be pickled or copied."""

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(f"{type(self).__name__} holds secrets and cannot be pickled or copied")


def warn_if_seeded(seed: int | None) -> None:
    if seed is not None:
        warnings.warn("A seed makes the noise repeatable: this model is NOT private", stacklevel=3)


class Entropy(Secret):
    """The operating system's generator or, given a seed, a repeatable one that is not private."""

    def __init__(self, seed: int | None = None, start: int = 0) -> None:
        self._seeded = None if seed is None else np.random.default_rng([seed, start])

    def words(self, count: int) -> NDArray[np.uint64]:
        read = os.urandom if self._seeded is None else self._seeded.bytes
        return np.frombuffer(read(8 * count), dtype="<u8")
