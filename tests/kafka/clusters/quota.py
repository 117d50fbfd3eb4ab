"""Sets a quota by a bare request. Neither client's admin can, and Kafka's tool needs a JVM."""

from kafka.protocol.admin import AlterClientQuotasRequest, AlterClientQuotasResponse

from tests.kafka.clusters.frames import ask


def limit_fetching(broker, client_id, bytes_a_second):
    Entry = AlterClientQuotasRequest.EntryData
    entry = Entry(
        entity=[Entry.EntityData(entity_type="client-id", entity_name=client_id)],
        ops=[Entry.OpData(key="consumer_byte_rate", value=float(bytes_a_second), remove=False)],
    )
    request = AlterClientQuotasRequest(entries=[entry], validate_only=False, version=0)
    response = ask(broker.address, request, AlterClientQuotasResponse)
    assert not response.entries[0].error_code, response
