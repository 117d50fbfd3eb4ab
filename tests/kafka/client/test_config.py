"""Client properties. These tests need no broker."""

import pytest

from streamdp.errors import SettingsError
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.properties import parse
from streamdp.settings import KafkaSettings
from tests.kafka.pipeline import CLIENTS

SASL = {"security.protocol": "sasl_plaintext", "sasl.mechanisms": "PLAIN", "sasl.username": "al"}


def config(properties=None, servers="127.0.0.1:9092", **more):
    return client_config(KafkaSettings(servers=servers, properties=properties or {}, **more))


def test_javas_properties_format():
    text = "# a\n! b\\\n\n a.b = 1 \r\nc:2\nd 3\ne=x\\\n    y\nf\\:g=\\u00e9\\n\\\\\nh\ni=j=k\\"
    expected = {"a.b": "1", "c": "2", "d": "3", "e": "xy", "f:g": "é\n\\", "h": "", "i": "j=k"}
    assert parse(text) == expected


def test_secrets_come_from_the_environment_and_from_files(tmp_path, monkeypatch):
    secret = "p\"w '${env:X}"
    monkeypatch.setenv("SECRET", secret)
    monkeypatch.setenv("JAAS", r'm required username=al password="p\"w ' + "'${env:X}\";")
    (tmp_path / "whole").write_text(secret + "\n")
    (tmp_path / "keyed").write_text(f"other=1\npass={secret}\n")
    for written in [
        {"sasl.password": "${env:SECRET}"},
        {"sasl_plain_password": f"${{file:{tmp_path}/whole}}"},
        {"sasl.password": f"${{file:{tmp_path}/keyed:pass}}"},
        {"sasl.jaas.config": "m required username='al' password=\"${env:SECRET}\";"},
        {"sasl.jaas.config": "${env:JAAS}"},
    ]:
        made = config(SASL | written)
        assert made.properties["sasl.password"] == secret
        assert 'p"w' not in repr(made)


def test_flags_beat_the_file_and_its_other_entries_are_named_in_a_warning(tmp_path, caplog):
    path = tmp_path / "client.properties"
    path.write_text("client.id=a\nacks=all\nauto.offset.reset=earliest\nHunter2\n")
    made = config({"client.id": "b", "auto.offset.reset": ""}, properties_file=str(path))
    assert made.properties["client.id"] == "b"
    assert caplog.messages == ["these Kafka properties have no effect here: acks, (unnamed)"]


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"group.id": "g"}, "use --group"),
        ({"sasl.pasword": "hunter2"}, "did you mean sasl.password"),
        ({"sasl.password": "hunter2"}, "set security.protocol"),
        ({"security.protocol": "hunter2"}, "must be one of"),
        ({"session.timeout.ms": "hunter2"}, "whole number"),
        (SASL, "needs sasl.password"),
        (SASL | {"sasl.mechanisms": "hunter2"}, "SCRAM-SHA-512"),
        ({"fetch.min.bytes": "hunter2"}, "not supported by this client, or its value is not"),
        (SASL | {"sasl.jaas.config": 'm required secret="hunter2";'}, "a username and a password"),
        (SASL | {"sasl.password": "${env:STREAMDP_UNSET}"}, "STREAMDP_UNSET, which is not set"),
        ({"security.protocol": "SSL", "ssl.ca.location": "/hunter2"}, "cannot read ssl.ca"),
        ({"security.protocol": "SSL", "ssl.key.pem": "hunter2"}, "is not PEM"),
        ({"schema.registry.url": "ftp://al:hunter2@127.0.0.1"}, "must be one URL"),
    ],
)
def test_a_refusal_names_its_cause_and_no_value(properties, message):
    with pytest.raises(SettingsError, match=message) as refusal:
        config(properties)
    assert "hunter2" not in str(refusal.value).lower()


def test_properties_that_agree_with_streamdp_are_accepted(caplog):
    agreeing = {"enable.auto.commit": "False", "isolation.level": "read_committed"}
    assert config(agreeing).passed == {} and not caplog.messages


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("enable.auto.commit", "true", "decides enable.auto.commit itself"),
        ("enable_auto_commit", "true", "decides enable.auto.commit itself"),
        ("isolation.level", "read_uncommitted", "would count twice"),
        ("auto.offset.reset", "earliest", "--from-beginning"),
        ("group.instance.id", "one", "state folder"),
        ("enable.ssl.certificate.verification", "false", "ssl.ca.location"),
        ("acks", "0", "no effect here: acks"),
        ("request.required.acks", "0", "no effect"),
        ("message.send.max.retries", "5", "no effect"),
        ("check.crcs", "false", "no effect"),
        ("api.version.request", "false", "no effect"),
    ],
)
def test_what_streamdp_decides_is_overridden_with_a_warning(client, name, value, warning, caplog):
    assert config({name: value}, kafka_client=client).passed == {}
    (message,) = caplog.messages
    assert warning in message


@pytest.mark.parametrize("client", CLIENTS)
def test_what_the_client_knows_passes_through(client, tmp_path, caplog):
    known = {"fetch.min.bytes": "9", "client.rack": "a", "sasl.kerberos.service.name": "b"}
    lines = [f"{name}={value}" for name, value in known.items()]
    lines += ["security.protocol=PLAINTEXT", "key.deserializer=a.B", "retry.backoff.ms=soon"]
    (path := tmp_path / "client.properties").write_text("\n".join(lines))
    assert config(properties_file=str(path), kafka_client=client).passed == known
    assert caplog.messages[0].endswith("no effect here: key.deserializer, retry.backoff.ms")


def test_a_kerberos_login_module_is_translated():
    jaas = 'a.Krb5LoginModule required useKeyTab=true keyTab="/k" principal="al@X" serviceName=b;'
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "gssapi"}
    made = config(login | {"sasl.jaas.config": jaas}, kafka_client="confluent")
    assert made.passed == {
        "sasl.kerberos.keytab": "/k",
        "sasl.kerberos.principal": "al@X",
        "sasl.kerberos.service.name": "b",
    }


def test_a_jks_store_is_refused_with_the_way_to_convert_it(tmp_path):
    (tmp_path / "trust.jks").write_bytes(b"\xfe\xed\xfe\xed\x00\x00\x00\x02")
    with pytest.raises(SettingsError, match=r"JKS.*keytool"):
        config({"security.protocol": "SSL", "ssl.truststore.location": f"{tmp_path}/trust.jks"})


def test_addresses():
    made = config(servers="localhost, PLAINTEXT://127.0.0.1:1,[::1]:2")
    assert made.servers == ("localhost:9092", "127.0.0.1:1", "[::1]:2")
    for servers in "localhost:port", "localhost:99999", "localhost,":
        with pytest.raises(SettingsError, match="HOST:PORT"):
            config(servers=servers)
