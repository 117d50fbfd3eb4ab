"""Kafka's messages on a socket: each follows its length."""

import socket


def ask(address, request, response_class):
    """One request of kafka-python's, with its version set, on a connection of its own."""
    host, _, port = address.rpartition(":")
    request.with_header()
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        send(connection, bytes(request.encode(header=True)))
        return response_class.decode(receive(connection), request.API_VERSION, header=True)


def send(connection, message):
    connection.sendall(len(message).to_bytes(4) + message)


def receive(connection):
    return _exactly(connection, int.from_bytes(_exactly(connection, 4)))


def _exactly(connection, count):
    data = bytearray()
    while len(data) < count:
        if not (more := connection.recv(count - len(data))):
            raise ConnectionError("the other end hung up")
        data += more
    return bytes(data)
