"""Client properties. These tests need no broker."""

import pytest

from streamdp.errors import SettingsError
from streamdp.kafka.config import client_config
from streamdp.kafka.properties import parse
from streamdp.settings import KafkaSettings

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
        assert made.options["sasl_plain_password"] == secret
        assert 'p"w' not in repr(made)


def test_flags_beat_the_file_and_its_other_entries_are_named_in_a_warning(tmp_path, caplog):
    path = tmp_path / "client.properties"
    path.write_text("client.id=a\nacks=all\nauto.offset.reset=earliest\nHunter2\n")
    with pytest.raises(SettingsError, match=r"-X auto\.offset\.reset="):
        config(properties_file=str(path))
    made = config({"client.id": "b", "auto.offset.reset": ""}, properties_file=str(path))
    assert made.options["client_id"] == "b"
    assert caplog.messages == ["these Kafka properties have no effect here: acks, (unnamed)"]


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"enable.auto.commit": "true"}, "decides enable.auto.commit itself"),
        ({"enable_auto_commit": "true"}, "decides enable.auto.commit itself"),
        ({"isolation.level": "read_uncommitted"}, "would count twice"),
        ({"auto.offset.reset": "earliest"}, "--from-beginning"),
        ({"group.instance.id": "one"}, "state folder"),
        ({"group.id": "g"}, "use --group"),
        ({"sasl.pasword": "hunter2"}, "did you mean sasl.password"),
        ({"sasl.password": "hunter2"}, "set security.protocol"),
        ({"security.protocol": "hunter2"}, "must be one of"),
        ({"session.timeout.ms": "hunter2"}, "whole number"),
        (SASL, "needs sasl.password"),
        (SASL | {"sasl.mechanisms": "GSSAPI"}, "SCRAM-SHA-512"),
        (SASL | {"sasl.jaas.config": 'm required secret="hunter2";'}, "a username and a password"),
        (SASL | {"sasl.password": "${env:STREAMDP_UNSET}"}, "STREAMDP_UNSET, which is not set"),
        ({"security.protocol": "SSL", "ssl.ca.location": "/hunter2"}, "cannot read ssl.ca"),
        ({"security.protocol": "SSL", "ssl.key.pem": "hunter2"}, "is not PEM"),
        ({"schema.registry.url": "ftp://al:hunter2@127.0.0.1"}, "must be one URL"),
        ({"schema.registry.url": "http://127.0.0.1:1/,http://127.0.0.1:2"}, "must be one URL"),
    ],
)
def test_a_refusal_names_its_cause_and_no_value(properties, message):
    with pytest.raises(SettingsError, match=message) as refusal:
        config(properties)
    assert "hunter2" not in str(refusal.value).lower()


def test_properties_that_agree_with_streamdp_are_accepted():
    agreeing = {"enable.auto.commit": "False", "isolation.level": "read_committed"}
    assert config(agreeing).options == config().options


def test_a_jks_store_is_refused_with_the_way_to_convert_it(tmp_path):
    (tmp_path / "trust.jks").write_bytes(b"\xfe\xed\xfe\xed\x00\x00\x00\x02")
    with pytest.raises(SettingsError, match=r"JKS.*keytool"):
        config({"security.protocol": "SSL", "ssl.truststore.location": f"{tmp_path}/trust.jks"})


def test_addresses():
    made = config(servers="localhost, PLAINTEXT://127.0.0.1:1,[::1]:2")
    assert made.servers == (("localhost", 9092), ("127.0.0.1", 1), ("::1", 2))
    for servers in "localhost:port", "localhost:99999", "localhost,":
        with pytest.raises(SettingsError, match="HOST:PORT"):
            config(servers=servers)
