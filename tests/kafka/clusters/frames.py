"""Kafka's messages on a socket: each follows its length."""

import socket

from kafka.protocol.admin import AlterClientQuotasRequest, AlterClientQuotasResponse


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


def limit_fetching(broker, client_id, bytes_a_second):
    """Sets a quota. Neither client's admin can, and Kafka's tool needs a JVM."""
    Entry = AlterClientQuotasRequest.EntryData
    entry = Entry(
        entity=[Entry.EntityData(entity_type="client-id", entity_name=client_id)],
        ops=[Entry.OpData(key="consumer_byte_rate", value=float(bytes_a_second), remove=False)],
    )
    request = AlterClientQuotasRequest(entries=[entry], validate_only=False, version=0)
    response = ask(broker.address, request, AlterClientQuotasResponse)
    assert not response.entries[0].error_code, response
