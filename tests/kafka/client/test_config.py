"""Client properties. These tests need no broker."""

import tomllib

import pytest

from streamdp.config import make_settings
from streamdp.errors import SettingsError
from streamdp.kafka.client.config import client_config
from streamdp.kafka.properties import parse
from streamdp.settings import KafkaSettings
from tests.kafka.pipeline import CLIENTS

SASL = {"security.protocol": "sasl_plaintext", "sasl.mechanisms": "PLAIN", "sasl.username": "al"}
LOGIN = SASL | {"sasl.password": "hunter2"}
IAM = {"security.protocol": "SASL_SSL", "sasl.mechanism": "AWS_MSK_IAM"}
IAM_MODULE = "software.amazon.msk.auth.iam.IAMLoginModule required"
TLS = {"security.protocol": "SSL"}
URL = "https://127.0.0.1:8081"


def config(properties=None, servers="127.0.0.1:9092", **more):
    return client_config(KafkaSettings(servers=servers, properties=properties or {}, **more))


def test_javas_properties_format():
    text = "# a\n! b\\\n\n a.b = 1 \r\nc:2\nd 3\ne=x\\\n    y\nf\\:g=\\u00e9\\n\\\\\nh\ni=j=k\\"
    expected = {"a.b": "1", "c": "2", "d": "3", "e": "xy", "f:g": "é\n\\", "h": "", "i": "j=k"}
    assert parse(text) == expected


def test_secrets_come_from_the_environment_and_from_files(tmp_path, monkeypatch):
    secret = "p\"w '${env:X}"
    monkeypatch.setenv("SECRET", secret)
    monkeypatch.setenv(
        "JAAS", r'PlainLoginModule required username=al password="p\"w ' + "'${env:X}\";"
    )
    (tmp_path / "whole").write_text(secret + "\n")
    (tmp_path / "keyed").write_text(f"other=1\npass={secret}\n")
    for written in [
        {"sasl.password": "${env:SECRET}"},
        {"sasl_plain_password": f"${{file:{tmp_path}/whole}}"},
        {"sasl.password": f"${{file:{tmp_path}/keyed:pass}}"},
        {"sasl.jaas.config": "PlainLoginModule required username='al' password=\"${env:SECRET}\";"},
        {"sasl.jaas.config": "${env:JAAS}"},
    ]:
        made = config(SASL | written)
        assert made.login.password == secret
        assert 'p"w' not in repr(made)


def test_flags_beat_the_file_and_an_empty_one_unsets(tmp_path):
    (path := tmp_path / "client.properties").write_text("client.id=a\nauto.offset.reset=earliest")
    made = config({"client.id": "b", "auto.offset.reset": ""}, properties_file=str(path))
    assert made.client_id == "b"


def test_a_refusal_of_a_file_names_every_entry_and_no_piece_of_a_secret(tmp_path):
    (path := tmp_path / "client.properties").write_text("acks=0\nHunter2\nkey.deserializer=a.B")
    with pytest.raises(
        SettingsError, match=r"acks \(.*; entry 2 of .*; key.deserializer .*Remove them"
    ) as error:
        config(properties_file=str(path))
    assert "Hunter2" not in str(error.value)


def test_unquoted_names_in_toml_keep_all_their_parts():
    text = "[kafka.properties]\nfetch.min.bytes = 9\nconnections.max.idle.ms = 180000"
    kafka = make_settings(tomllib.loads(text), epsilon=1, servers="127.0.0.1").kafka
    assert client_config(kafka).tuning == {"fetch_min_bytes": 9, "connections_max_idle_ms": 180000}


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"group.id": "g"}, "use --group"),
        ({"sasl.pasword": "hunter2"}, "did you mean sasl.password"),
        ({"sasl.password": "hunter2"}, "sasl.password .of no use with this security.protocol"),
        ({"bootstrap.servers": "hunter2:9092"}, "bootstrap.servers .use --kafka"),
        ({"sasl.password": "hunter2", "sasl_plain_password": "b"}, "sasl_plain_password disagree"),
        ({"sasl.jaas.config": 'a required password="x"hunter2";'}, "must look like"),
        (LOGIN | {"sasl.jaas.config": "a.Hunter2 required;"}, "the module of sasl.jaas.config"),
        (LOGIN | {"sasl.kerberos.service.name": "hunter2"}, "sasl.kerberos.service.name"),
        (IAM | {"sasl.jaas.config": f'{IAM_MODULE} awsRoleArn="hunter2";'}, "awsRoleArn in sasl"),
        ({"schema.registry.url": URL, "bearer.auth.token": "hunter2"}, "bearer.auth.token"),
        ({"basic.auth.user.info": "hunter2"}, "basic.auth.user.info .of no use without a schema"),
        (TLS | {"ssl.keystore.password": "hunter2"}, "ssl.keystore.password .stores are PEM"),
        (TLS | {"ssl.truststore.type": "JKS"}, "ssl.truststore.type .stores are PEM"),
        (TLS | {"ssl.enabled.protocols": "TLSv1.2"}, "ssl.enabled.protocols .TLS 1.2 and 1.3"),
        (IAM | {"sasl.jaas.config": f'{IAM_MODULE} awsProfileName="hunter2";'}, "AWS_PROFILE"),
        (
            IAM | {"sasl.mechanism": "OAUTHBEARER", "sasl.login.callback.handler.class": "hunter2"},
            "sasl.login.callback.handler.class .* sasl.mechanism=AWS_MSK_IAM",
        ),
        ({"partitioner": "consistent_random"}, r"partitioner \(.*-X NAME="),
        ({"security.protocol": "hunter2"}, "must be one of"),
        ({"session.timeout.ms": "hunter2"}, "whole number"),
        (SASL, "needs sasl.password"),
        (SASL | {"sasl.mechanisms": "hunter2"}, "SCRAM-SHA-512"),
        ({"fetch.min.bytes": "hunter2"}, "not supported by this client, or its value is not"),
        (
            SASL | {"sasl.jaas.config": 'PlainLoginModule required secret="hunter2";'},
            "a username and a password",
        ),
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


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("enable.auto.commit", "true"),
        ("enable_auto_commit", "true"),
        ("auto.commit.enable", "true"),
        ("isolation.level", "read_uncommitted"),
        ("auto.offset.reset", "earliest"),
        ("topic.auto.offset.reset", "earliest"),
        ("topic.blacklist", ".*"),
        ("group.instance.id", "one"),
        ("enable.ssl.certificate.verification", "false"),
        ("acks", "0"),
        ("request.required.acks", "0"),
        ("message.send.max.retries", "5"),
        ("max.in.flight.requests.per.connection", "5"),
        ("check.crcs", "false"),
        ("enable.metrics.push", "true"),
        ("debug", "all"),
    ],
)
def test_what_could_break_the_guarantee_is_refused_by_name(client, name, value):
    with pytest.raises(SettingsError, match=f"cannot honour these Kafka properties: {name}"):
        config({name: value, "security.protocol": "SSL"}, kafka_client=client)


CONFLUENT_CLOUD = f"""
bootstrap.servers=127.0.0.1:9092
security.protocol=SASL_SSL
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule   required \\
    username='al'   password='a/b+c';
sasl.mechanism=PLAIN
client.dns.lookup=use_all_dns_ips
session.timeout.ms=45000
acks=all
schema.registry.url={URL}
basic.auth.credentials.source=USER_INFO
basic.auth.user.info=key:secret
"""
MSK_IAM = f"""
security.protocol=SASL_SSL
sasl.mechanism=AWS_MSK_IAM
sasl.jaas.config={IAM_MODULE};
sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler
"""


@pytest.mark.parametrize("client", CLIENTS)
def test_what_confluent_cloud_prints_works_as_pasted(client, tmp_path):
    (path := tmp_path / "client.properties").write_text(CONFLUENT_CLOUD)
    made = config(properties_file=str(path), kafka_client=client)
    assert (made.login.password, made.session_ms) == ("a/b+c", 45_000)
    assert made.registry[0].login == "key:secret"


@pytest.mark.parametrize("client", CLIENTS)
def test_what_streamdp_does_anyway_is_not_refused(client):
    agreeing = {
        "key.serializer": "org.apache.kafka.common.serialization.StringSerializer",
        "value.serializer": "org.apache.kafka.common.serialization.ByteArraySerializer",
        "key.deserializer": "org.apache.kafka.common.serialization.StringDeserializer",
        "value.deserializer": "io.confluent.kafka.serializers.KafkaAvroDeserializer",
        "max.in.flight.requests.per.connection": "1",
        "partitioner": "murmur2_random",
        "api.version.request": "true",
        "ssl.ca.location": "probe",
    }
    made = config(TLS | agreeing, kafka_client=client)
    assert (made.tuning, made.tls.authorities) == ({}, "")


def test_only_javas_spelling_turns_the_check_of_names_off_when_it_is_empty():
    registry = {"schema.registry.url": URL, "schema.registry.ssl.check.hostname": ""}
    made = config(TLS | registry | {"ssl_check_hostname": ""})
    assert made.tls.context.check_hostname
    assert made.registry[0].tls.check_hostname
    assert not config(
        TLS | {"ssl.endpoint.identification.algorithm": ""}
    ).tls.context.check_hostname


def test_the_login_of_event_hubs_works_as_pasted():
    secret = "Endpoint=sb://a.example/;SharedAccessKeyName=b;SharedAccessKey=c/d+e="
    jaas = f'a.PlainLoginModule required username="$ConnectionString" password="{secret}";'
    pasted = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.jaas.config": jaas}
    login = config(pasted).login
    assert (login.username, login.password) == ("$ConnectionString", secret)


def test_what_msk_prints_works_as_pasted():
    assert config(parse(MSK_IAM)).login.mechanism == "AWS_MSK_IAM"


def test_other_oauth_grants_are_left_to_librdkafka():
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
    grant = {"sasl.oauthbearer.config": "principal=al", "enable.sasl.oauthbearer.unsecure.jwt": "1"}
    assert config(login | grant, kafka_client="confluent").tuning == grant
    with pytest.raises(SettingsError, match=r"sasl\.oauthbearer\.config"):
        config(login | grant)


def test_a_kerberos_login_module_is_translated():
    jaas = 'a.Krb5LoginModule required useKeyTab=true keyTab="/k" principal="al@X" serviceName=b;'
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "gssapi"}
    made = config(login | {"sasl.jaas.config": jaas}, kafka_client="confluent")
    assert made.tuning == {
        "sasl.kerberos.keytab": "/k",
        "sasl.kerberos.principal": "al@X",
        "sasl.kerberos.service.name": "b",
    }
    with pytest.raises(SettingsError, match=r"keyTab in sasl.jaas.config .not supported by this"):
        config(login | {"sasl.jaas.config": jaas})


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
