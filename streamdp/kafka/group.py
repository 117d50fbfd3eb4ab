"""The membership of one `streamdp run`, which must hold every partition."""

from collections.abc import Collection, Mapping

from streamdp.errors import PrivacyError
from streamdp.kafka.client import Client, Member, Partition
from streamdp.kafka.refusals import Rebalance, Shared, Spent


class SoleMember:
    def __init__(self, client: Client, group: str, instance: str) -> None:
        self._client, self._group, self._instance = client, group, instance
        self._member: Member | None = None

    def join(self, partitions: Collection[Partition]) -> None:
        """Hold all of these partitions, or raise PrivacyError."""
        # A static member first gets its old share back. Once it has left, they are divided anew.
        for _ in range(2):
            try:
                self._member = self._member or self._client.member(
                    self._group, partitions, "run", self._instance
                )
                if self._member.join() >= {partition.stream for partition in partitions}:
                    return
            except Shared:
                break
            self.leave()
        raise PrivacyError(
            f"another member of the group {self._group!r} holds some of the partitions. "
            "One `streamdp run` must hold them all: stop the other, and start this one again"
        )

    def keep(self) -> None:
        self._joined().keep()

    def commit(self, offsets: Mapping[Partition, int], token: str) -> None:
        try:
            self._joined().commit(offsets, token)
        except Spent:
            self.leave()
            raise

    def leave(self) -> None:
        if self._member:
            self._member.leave()
        self._member = None

    def _joined(self) -> Member:
        if self._member is None:
            raise Rebalance(self._group)
        return self._member
