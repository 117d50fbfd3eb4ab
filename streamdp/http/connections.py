"""Which client goes when there is no room, so that idle or stalled ones never lock others out."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

from streamdp.http.base import MAX_CONNECTIONS

STALLED_SECONDS = 10
KEEP_ALIVE_SECONDS = 75  # longer than most load balancers keep theirs
# Large bodies take turns, which bounds the memory of all bodies together.
LARGE_BODIES = 8
MAX_WAITING_BODIES = 128
STALLED_TURN_SECONDS = 1  # while others wait for a turn


class Connection(asyncio.Protocol):
    """Passes everything on to the HTTP library's protocol, and notes when the client last moved."""

    transport: asyncio.Transport

    def __init__(self, inner: asyncio.Protocol, everyone: "Connections") -> None:
        self._inner, self._everyone = inner, everyone
        self._now = asyncio.get_running_loop().time
        self.moved_at = self._now()
        self.in_request = self.answered = False
        self.waits_for_server = False
        self.turn_began_at: float | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._everyone.admit(self)
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.moved_at = self._now()
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self.moved_at = self._now()
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._everyone.open.pop(self.transport, None)
        self._inner.connection_lost(exc)

    @property
    def is_busy(self) -> bool:
        return self.in_request or self.transport.get_write_buffer_size() > 0

    @property
    def quiet_seconds(self) -> float:
        return 0.0 if self.waits_for_server else self._now() - self.moved_at

    @property
    def idleness(self) -> float:
        """A request under way, and less so an earlier one, counts as seconds of activity."""
        return self.quiet_seconds - (5 if self.is_busy else 2 if self.answered else 0)

    def is_overdue(self, others_wait: bool) -> bool:
        if others_wait and self.turn_began_at is not None and not self.waits_for_server:
            trickles = self._now() - self.turn_began_at > STALLED_SECONDS
            return trickles or self.quiet_seconds > STALLED_TURN_SECONDS
        resting = self.answered and not self.is_busy
        return self.quiet_seconds > (KEEP_ALIVE_SECONDS if resting else STALLED_SECONDS)

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """The client's silence is then not held against it."""
        self.waits_for_server = True
        try:
            yield
        finally:
            self.waits_for_server, self.moved_at = False, self._now()


class Connections:
    def __init__(self) -> None:
        self.open: dict[asyncio.BaseTransport | None, Connection] = {}
        self.waiting_bodies = 0
        self._turns = asyncio.Semaphore(LARGE_BODIES)

    def admit(self, connection: Connection) -> None:
        if len(self.open) >= MAX_CONNECTIONS:
            self.drop(max(self.open.values(), key=lambda other: other.idleness))
        self.open[connection.transport] = connection

    def drop(self, connection: Connection) -> None:
        del self.open[connection.transport]
        connection.transport.abort()

    def drop_overdue(self) -> None:
        for connection in list(self.open.values()):
            if connection.is_overdue(others_wait=self.waiting_bodies > 0):
                self.drop(connection)

    @asynccontextmanager
    async def turn(self, connection: Connection) -> AsyncIterator[None]:
        """For reading and answering one large body."""
        self.waiting_bodies += 1
        try:
            async with connection.waiting():
                await self._turns.acquire()
        finally:
            self.waiting_bodies -= 1
        connection.turn_began_at = connection.moved_at
        try:
            yield
        finally:
            connection.turn_began_at = None
            self._turns.release()
