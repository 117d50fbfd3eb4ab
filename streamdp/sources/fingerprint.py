"""A keyed hash of a file's used records, which tells whether it still begins with them."""

import hmac
import os
from collections.abc import Sequence

from streamdp.errors import PrivacyError

DIGEST_BYTES = 16  # that are compared
WAY_ON = (
    "Give it the same input, which may have grown at its end. For records that it has never seen, "
    "pass --append with a new name"
)


class Fingerprint:
    """Is shown each record in turn. It hashes them as far as they are used, and keeps one chunk.

    A `digest` is that of the first `used` records, as an earlier run stored it.
    """

    def __init__(self, key: bytes, digest: bytes, used: int) -> None:
        self.key, self.digest = key or os.urandom(32), digest
        self._to_check = used if digest else 0
        self._hash = hmac.new(self.key, digestmod="sha256")
        self._hashed = 0
        self._unhashed: Sequence[bytes] = ()  # the newest chunk
        self._first = 0  # its offset
        self._unfinished = False

    @property
    def is_due(self) -> bool:
        """Whether some of the used records have yet to come."""
        return self._seen < self._to_check

    def add(self, records: Sequence[bytes], *, ended: bool) -> None:
        """Raises PrivacyError unless the used records are the same."""
        was_due, used = self.is_due, self._to_check
        self.take(records, ended=ended)
        if was_due and not (self.is_due or self.matches(partly=False) or self.matches(partly=True)):
            raise PrivacyError(
                f"the first {used:,} records of this input are not those that the state has used "
                f"under its name: it was reordered, edited or replaced. {WAY_ON}"
            )
        if ended and self._seen and self.is_due:
            raise PrivacyError(
                f"this input has {self._seen:,} records, but the state has used {used:,} under its "
                f"name, so it is another input. {WAY_ON}"
            )

    def take(self, records: Sequence[bytes], *, ended: bool) -> None:
        if records:
            self._hash_up_to(self._seen)
            self._first, self._unhashed, self._unfinished = self._hashed, records, ended

    def matches(self, *, partly: bool) -> bool:
        """Whether the used records have just ended, and are those of the digest."""
        stored = self.digest[:DIGEST_BYTES]
        return not self.is_due and stored in self.digests_at(self._to_check, partly=partly)

    def mark(self, offset: int) -> None:
        """The records below this offset are used. The last of them is in the newest chunk."""
        self._hash_up_to(offset - 1)
        digest = self._hash.copy()
        digest.update(self._unhashed[offset - 1 - self._first])
        if not (self._unfinished and offset == self._seen):
            digest.update(b"\n")
        self.digest = digest.digest()

    def digests_at(self, offset: int, *, partly: bool) -> set[bytes]:
        """What `mark` may once have given. The last line may have been read only `partly`."""
        self._hash_up_to(offset - 1)
        digest, last, found = self._hash.copy(), self._unhashed[offset - 1 - self._first], set()
        for piece in [*(map(int.to_bytes, last) if partly else [last]), b"\n"]:
            digest.update(piece)
            found.add(digest.digest()[:DIGEST_BYTES])
        return found

    @property
    def _seen(self) -> int:
        return self._first + len(self._unhashed)

    def _hash_up_to(self, offset: int) -> None:
        if records := self._unhashed[self._hashed - self._first : offset - self._first]:
            self._hash.update(b"\n".join(records))
            self._hash.update(b"\n")
            self._hashed = offset
