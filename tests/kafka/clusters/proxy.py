"""A loopback proxy that makes one real broker look like another, and counts what it sends."""

import contextlib
import socket
import socketserver
import struct
import threading

from kafka.protocol.metadata import ApiVersionsResponse

from tests.broker import HOST
from tests.kafka.clusters.frames import receive, send

PRODUCE, FETCH, METADATA, OFFSET_COMMIT, OFFSET_FETCH, FIND_COORDINATOR = 0, 1, 3, 8, 9, 10
API_VERSIONS, CREATE_TOPICS, DESCRIBE_CLUSTER = 18, 19, 60
SASL_HANDSHAKE, SASL_AUTHENTICATE = 17, 36


class Proxy:
    """Like a broker, it serves one request at a time on each connection. So no `acks=0`."""

    def __init__(self, broker_address):
        self.newest_versions = {}  # by API key, where they are to be lower than the broker's
        self.hang_ups = {}  # by API key: at how many of the next requests to hang up
        self.policy = None  # answers CreateTopics
        self.versions_used = set()  # pairs of API key and version
        self.fetched_bytes = self.throttled_fetches = 0
        self._broker_port = int(broker_address.rpartition(":")[2])
        self._lock = threading.Lock()
        self._server = socketserver.ThreadingTCPServer((HOST, 0), self._serve, False)
        self._server.daemon_threads, self._server.request_queue_size = True, 64
        self._server.server_bind()
        self._server.server_activate()
        self._port = self._server.server_address[1]
        self.address = f"{HOST}:{self._port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, client, *_):
        with (
            contextlib.suppress(OSError),
            socket.create_connection((HOST, self._broker_port)) as broker,
        ):
            for end in (client, broker):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

            def forward(request):
                send(broker, request)
                return receive(broker)

            while True:
                send(client, self._answer(receive(client), forward))

    def _answer(self, request, forward):
        key, version = struct.unpack_from(">hh", request)
        self.versions_used.add((key, version))
        if version > self.newest_versions.get(key, version):
            raise ConnectionError("a broker hangs up on a version that it does not know")
        if self.hang_ups.get(key):
            self.hang_ups[key] -= 1
            raise ConnectionError
        if key == CREATE_TOPICS and self.policy:
            return self.policy.answer(request, version, forward)
        response = forward(request)
        if key == FETCH:
            self._count(response, version)
        elif key == API_VERSIONS and self.newest_versions:
            return self._lower_versions(response, version)
        elif key in (METADATA, FIND_COORDINATOR, DESCRIBE_CLUSTER):
            # In every version of these, a port of four bytes follows its host.
            theirs, ours = (HOST.encode() + p.to_bytes(4) for p in (self._broker_port, self._port))
            return response.replace(theirs, ours)
        return response

    def _count(self, response, version):
        (throttle_ms,) = struct.unpack_from(">i", response, 5 if version >= 12 else 4)
        with self._lock:
            self.fetched_bytes += len(response)
            self.throttled_fetches += throttle_ms > 0

    def _lower_versions(self, response, version):
        if response[4:6] != b"\0\0":  # an error, after which the client asks again
            return response
        answer = ApiVersionsResponse.decode(response, version=version, header=True)
        for api in answer.api_keys:
            api.max_version = self.newest_versions.get(api.api_key, api.max_version)
        return bytes(answer.encode(header=True))
