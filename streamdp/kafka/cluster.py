"""Requests to the brokers over kafka-python's connections, with errors that a user can read.

KafkaConsumer is not used. It rejoins its group on a thread of its own, so a commit cannot be tied
to the membership under which the group's offsets were checked. It also fetches by topic name,
forgets the leader epoch on a seek, and interleaves partitions by the sizes of their records.
"""

import contextlib
import logging
import random
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from kafka import errors
from kafka.future import Future
from kafka.net import (
    KafkaConnection,
    KafkaSSLTransport,
    KafkaTCPTransport,
    NetworkSelector,
    create_connection,
)

from streamdp.errors import SettingsError, StreamdpError
from streamdp.kafka.background import RETRY_SECONDS, Outage
from streamdp.kafka.config import Address, ClientConfig

T = TypeVar("T")

CONNECT_SECONDS = 5
_MAX_RESPONSE_BYTES = 100 << 20
_SOCKET_OPTIONS = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]

# kafka-python logs every retry, and on some errors the bytes that it was reading.
logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)


class Missing(Outage):
    """Something named in the settings does not exist, or not yet."""


def check(code: int, subject: str) -> None:
    """Raise what a response's error code means. `subject` is such as "the topic 'payments'"."""
    if not code:
        return
    error = errors.for_code(code)
    name = getattr(error, "message", None) or f"error {code}"
    if issubclass(error, errors.AuthorizationError):
        raise SettingsError(f"Kafka denies this user access to {subject} ({name})")
    if issubclass(
        error, errors.RetriableError | errors.UnknownError | errors.BrokerNotAvailableError
    ):
        raise Outage(f"Kafka cannot serve {subject} for now ({name})")
    raise StreamdpError(f"Kafka refused a request for {subject} ({name})")


def patiently(attempt: Callable[[], T], seconds: float) -> T:
    """Wait out an Outage, but only for so long."""
    began = time.monotonic()
    while True:
        try:
            return attempt()
        except Outage as outage:
            waited = time.monotonic() - began
            # A topic that was created a moment ago may not have reached every broker.
            if isinstance(outage, Missing) and waited > 2:
                raise SettingsError(str(outage)) from None
            if waited > seconds:
                raise StreamdpError(str(outage)) from None
            time.sleep(RETRY_SECONDS)


class Cluster:
    """Connections by address. For one thread at a time."""

    def __init__(self, config: ClientConfig) -> None:
        self.config = config
        self.brokers: dict[int, Address] = {}  # by node id, as last heard
        self._network = NetworkSelector()
        self._connections: dict[Address, Any] = {}

    def ask(self, address: Address, request: Any, extra_seconds: float = 0) -> Any:
        answer = self.ask_each({address: request}, extra_seconds)[address]
        if isinstance(answer, Outage):
            raise answer
        return answer

    def ask_each(
        self, requests: dict[Address, Any], extra_seconds: float = 0
    ) -> dict[Address, Any]:
        """Ask several brokers at once. Each answer is a response or an Outage."""
        seconds = self.config.request_seconds + extra_seconds
        self._network.poll(timeout_ms=0)  # notices the connections that a broker has closed
        closed = [a for a in requests if a not in self._connections or self._connections[a].closed]
        answers = self._run({address: self._open(address) for address in closed}, CONNECT_SECONDS)
        sending = {
            address: self._send(address, request, seconds)
            for address, request in requests.items()
            if not isinstance(answers.get(address), Outage)
        }
        return answers | self._run(sending, seconds)

    def ask_any(self, make_request: Callable[[], Any]) -> Any:
        """Ask the first broker that answers, of those known and those in the settings."""
        known = list({*self.brokers.values(), *self.config.servers})
        random.shuffle(known)
        *others, last = sorted(known, key=lambda address: address not in self._connections)
        for address in others:
            with contextlib.suppress(Outage):
                return self.ask(address, make_request())
        return self.ask(last, make_request())

    def close(self) -> None:
        for address in list(self._connections):
            self._drop(address)
        self._network.close()

    async def _open(self, address: Address) -> None:
        options = self.config.options
        plain = await create_connection(self._network, *address, _SOCKET_OPTIONS)
        kind = KafkaSSLTransport if "ssl_context" in options else KafkaTCPTransport
        tls = {"ssl_context": options["ssl_context"]} if "ssl_context" in options else {}
        transport = kind(self._network, plain, host=address.host, **tls)
        _keep_last_words(transport)
        connection = KafkaConnection(
            self._network, receive_message_max_bytes=_MAX_RESPONSE_BYTES, **options
        )
        try:
            await transport.handshake()
            connection.connection_made(transport)
            await connection.initialize()
            await connection
        except BaseException:
            transport.abort()
            raise
        self._connections[address] = connection

    async def _send(self, address: Address, request: Any, seconds: float) -> Any:
        connection = self._connections[address]
        deadline = time.monotonic() + seconds
        while connection.paused and time.monotonic() < deadline:  # by a quota
            await self._network.sleep(0.05)
        return await connection.send_request(request, request_timeout_ms=seconds * 1000)

    def _run(self, work: Mapping[Address, Awaitable[Any]], seconds: float) -> dict[Address, Any]:
        deadline = time.monotonic() + seconds
        futures = {address: Future() for address in work}
        tasks = {a: self._network.call_soon(_settle(futures[a], work[a])) for a in work}
        answers = {}
        for address, future in futures.items():
            left = max(0, deadline - time.monotonic())
            self._network.poll(timeout_ms=left * 1000, future=future)
            if future.succeeded():
                answers[address] = future.value
            else:
                self._network.cancel(tasks[address])
                self._drop(address)
                answers[address] = self._explain(address, future.exception)
        return answers

    def _drop(self, address: Address) -> None:
        if connection := self._connections.pop(address, None):
            connection.close(errors.Cancelled())

    def _explain(self, address: Address, error: Exception | None) -> Outage:
        """Raises if waiting cannot help. The client's own words could hold a secret."""
        broker = f"the Kafka broker at {address}"
        if isinstance(error, errors.SaslAuthenticationFailedError):
            raise SettingsError(f"authentication failed: {broker} refused the username or password")
        if isinstance(error, errors.UnsupportedSaslMechanismError | errors.IllegalSaslStateError):
            raise SettingsError(f"{broker} does not accept this sasl.mechanism on this port")
        if isinstance(error, ssl.SSLCertVerificationError):
            raise SettingsError(
                f"the certificate of {broker} is not trusted ({error.verify_message.rstrip('.')}); "
                "check ssl.ca.location and the host's name"
            )
        if isinstance(error, errors.IncompatibleBrokerVersion):
            raise StreamdpError(f"{broker} is too old: streamdp needs Kafka 2.8 or later")
        if error is None or isinstance(error, errors.RequestTimedOutError):
            return Outage(f"{broker} does not answer")
        if "DNS" in str(error):
            return Outage(f"cannot reach {broker}: no such host")
        if any(sign in str(error) for sign in ("ECONNREFUSED", "UNREACH", "unable to connect")):
            return Outage(f"cannot reach {broker}")
        protocol = self.config.options["security_protocol"]
        certificate = " and the client certificate" if protocol.endswith("SSL") else ""
        return Outage(
            f"{broker} closed the connection; "
            f"if it is running, check security.protocol ({protocol}){certificate}"
        )


async def _settle(future: Any, work: Awaitable[Any]) -> None:
    try:
        future.success(await work)
    except Exception as error:
        future.failure(error)


def _keep_last_words(transport: Any) -> None:
    """kafka-python drops what arrives together with the hang-up, such as "wrong password"."""
    receive = transport._sock_recv

    def receive_before_failing() -> tuple[bytes, Exception | None]:
        data, error = receive()
        return data, None if data else error  # the next read meets the hang-up again

    transport._sock_recv = receive_before_failing
