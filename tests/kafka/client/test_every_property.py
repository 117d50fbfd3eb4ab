"""Each known property changes what a client is given, or is refused by name."""

import itertools
import ssl
from pathlib import Path
from unittest.mock import MagicMock

import kafka
import pytest

from streamdp.errors import SettingsError
from streamdp.kafka.client import confluent, kafka_python
from streamdp.kafka.client.base import Membership, Partition, open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.oauth import Tokens
from streamdp.settings import KafkaSettings
from tests.kafka.client.logins import sasl
from tests.kafka.pipeline import CLIENTS

LINES = Path(__file__).with_name("known_properties.txt").read_text().splitlines()
LISTED = [name for line in LINES if not line.startswith("#") for name in line.split()]
NAMES = {
    *LISTED,
    *(f"schema.registry.{name}" for name in LISTED if name.startswith("ssl.")),
    *kafka.KafkaConsumer.DEFAULT_CONFIG,
    *kafka.KafkaProducer.DEFAULT_CONFIG,
    *kafka.KafkaAdminClient.DEFAULT_CONFIG,
}
JAAS_OPTIONS = """username password clientId clientSecret scope extension_a tokenauth keyTab
useKeyTab principal serviceName storeKey useTicketCache ticketCache renewTGT debug awsRoleArn
awsProfileName awsStsRegion awsDebugCreds oauth.client.id ssl.truststore.location""".split()  # noqa: SIM905
SETUPS = {
    "plain": {},
    "scram": sasl("SCRAM-SHA-512", "SASL_SSL") | {"schema.registry.url": "https://127.0.0.1:1"},
    "oauth": {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.token.endpoint.url": "https://127.0.0.1:1",
        "sasl.oauthbearer.client.id": "al",
        "sasl.oauthbearer.client.secret": "sesame",
    },
}
# Of each pair, a value that only agrees with streamdp may be taken, but then not both.
PAIRS = ("2345", "2346"), ("true", "false")


@pytest.fixture
def given(monkeypatch):
    """Returns all that the clients of some properties are made with. None connects."""
    made, anything = [], MagicMock()

    def recorder(kind):
        def make(options=None, **keywords):
            made.append(options or keywords)
            return anything

        make.DEFAULT_CONFIG = getattr(kind, "DEFAULT_CONFIG", None)
        return make

    for module, name in [
        *((kafka, "KafkaConsumer"), (kafka_python, "_QuietProducer")),
        *((confluent.rdkafka, "Consumer"), (confluent.rdkafka, "Producer")),
    ]:
        monkeypatch.setattr(module, name, recorder(getattr(module, name)))
    monkeypatch.setattr(Tokens, "token", lambda _: "")
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda _: None)  # it is slow

    def plain(value):
        if isinstance(value, ssl.SSLContext):
            return value.check_hostname
        if hasattr(value, "__dict__") and not callable(value):
            return plain(vars(value))
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items() if key != "kafka_client"}
        return list(map(plain, value)) if isinstance(value, list | tuple) else value

    def options(client, properties):
        made.clear()
        settings = KafkaSettings(servers="127.0.0.1:1", kafka_client=client, properties=properties)
        opened = open_client(config := client_config(settings))
        opened.consumer({Partition("t", 0, ""): 0})
        opened.producer(retry=True)
        opened.member(Membership("g", ["t"], "scorers"))._connect()
        return plain([*made, config.registry])

    return options


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("client", CLIENTS)
def test_no_property_is_dropped(given, client, setup):
    assert given(client, SETUPS[setup]) == given(client, SETUPS[setup])
    honoured, unnamed = set(), {}
    for name, pair in itertools.product([*NAMES, *JAAS_OPTIONS], PAIRS):
        outcomes = []
        for value in pair:
            login = {"sasl.jaas.config": f'ScramLoginModule required {name}="{value}";'}
            try:
                outcomes.append(
                    given(client, SETUPS[setup] | ({name: value} if name in NAMES else login))
                )
            except SettingsError as error:
                if name.removesuffix("_a") not in str(error):
                    unnamed[name] = str(error)
                assert "234" not in str(error)
        if len(outcomes) == 2:
            assert outcomes[0] != outcomes[1], name
            honoured.add(name)
    assert unnamed == {}
    assert len(honoured) > 25


@pytest.mark.parametrize("client", CLIENTS)
def test_what_event_hubs_recommends_reaches_the_clients(given, client):
    recommended = {
        "metadata.max.age.ms": "180000",
        "connections.max.idle.ms": "180000",
        "max.request.size": "1000000",
        "request.timeout.ms": "60000",
        "session.timeout.ms": "30000",
        "heartbeat.interval.ms": "3000",
        "max.poll.interval.ms": "300000",
        "socket.keepalive.enable": "true",
        "enable.idempotence": "false",
        "compression.type": "none",
        "linger.ms": "20",
    }
    consumer, producer, member = (
        {name.replace("_", "."): str(value) for name, value in options.items()}
        for options in given(client, recommended)[:3]
    )
    for options in consumer, producer, member:
        assert options["connections.max.idle.ms"] == "180000"
    assert consumer["metadata.max.age.ms"] == producer["metadata.max.age.ms"] == "180000"
    assert producer.get("max.request.size", producer.get("message.max.bytes")) == "1000000"
    assert member["heartbeat.interval.ms"] == "3000"
    # Or added partitions would wait three minutes for an owner.
    assert member.get("topic.metadata.refresh.interval.ms", member["metadata.max.age.ms"]) == "3000"


@pytest.mark.parametrize(("asked", "age"), [("-1", 3000), ("0", 3000), ("0x10", 3000), ("9", 9)])
def test_a_member_never_stops_refreshing_its_metadata(given, asked, age):
    member = given("confluent", {"topic.metadata.refresh.interval.ms": asked})[2]
    assert int(member["topic.metadata.refresh.interval.ms"]) == age


def test_librdkafka_gets_a_token_endpoints_own_certificate(given, broker):
    leaf = broker.folder / "client.pem"  # it is no authority's, like one that keytool signs itself
    consumer = given("confluent", SETUPS["oauth"] | {"https.ca.location": str(leaf)})[0]
    assert leaf.read_text().partition("BEGIN CERTIFICATE-----")[2][:60] in consumer["https.ca.pem"]
