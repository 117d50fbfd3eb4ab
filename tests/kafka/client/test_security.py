"""SASL and TLS against the real broker."""

import shutil
import subprocess
from contextlib import closing

import pytest

from streamdp.errors import SettingsError, StreamdpError
from streamdp.kafka import check
from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.exceptions import BadSettings, with_retries
from tests.broker import PASSWORD, USER
from tests.kafka.client.logins import sasl, tls
from tests.kafka.client.token_endpoint import CLIENT_ID, CLIENT_SECRET, TokenEndpoint
from tests.kafka.clusters.proxy import SASL_AUTHENTICATE, SASL_HANDSHAKE, Proxy
from tests.support import files_in, free_port

JAAS = "org.apache.kafka.common.security.scram.ScramLoginModule required"


def sample(pipeline, servers, properties=None, **more):
    settings = pipeline.settings(servers=servers, properties=properties or {}, **more)
    return sum(len(chunk.payloads) for chunk in check.sample(settings, 10)[1])


def connect(pipeline, servers, properties):
    """One brief attempt."""
    properties = properties | {"request.timeout.ms": "1000"}
    kafka = pipeline.settings(servers=servers, properties=properties).kafka
    with closing(open_client(client_config(kafka))) as client:
        client.partitions(kafka.topics)


@pytest.fixture
def filled(pipeline, each_client):
    pipeline.create()
    pipeline.produce(10)
    return pipeline


def test_a_java_properties_file_with_scram_over_tls(filled, broker, tmp_path):
    (tmp_path / "client.properties").write_text(
        "security.protocol=SASL_SSL\n"
        "sasl.mechanism=SCRAM-SHA-512\n"
        f'sasl.jaas.config={JAAS} \\\n  username="{USER}" \\\n  password="${{env:SECRET}}";\n'
        "ssl.truststore.type=PEM\n"
        f"ssl.truststore.location={broker.folder / 'ca.pem'}\n"
    )
    more = "--properties-file", tmp_path / "client.properties", "--model-topic", filled.model_topic
    filled.learn(10, *more, servers=broker.listener("sasltls"), env={"SECRET": PASSWORD})
    assert filled.published()


@pytest.mark.slow
def test_mutual_tls_from_flags_and_no_secret_in_the_state(filled, broker):
    properties = tls(broker) | {
        "ssl.certificate.location": broker.folder / "client.pem",
        "ssl.key.location": broker.folder / "client.key",
        "ssl.key.password": PASSWORD,
    }
    flags = [part for name, value in properties.items() for part in ("-X", f"{name}={value}")]
    filled.learn(10, *flags, servers=broker.listener("mtls"))
    assert not any(
        PASSWORD.encode() in data for data, _ in files_in(filled.folder / "state").values()
    )


@pytest.mark.slow
def test_a_java_properties_file_with_oauth(filled, broker, tmp_path):
    module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLogin"
    with TokenEndpoint() as endpoint:
        (path := tmp_path / "client.properties").write_text(
            "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"
            f"ssl.truststore.location={broker.folder / 'ca.pem'}\n"
            f"sasl.oauthbearer.token.endpoint.url={endpoint.url}\n"
            f"sasl.login.callback.handler.class={module}CallbackHandler\n"
            f'sasl.jaas.config={module}Module required clientId="{CLIENT_ID}" '
            'clientSecret="${env:SECRET}" scope="kafka" extension_cluster="one";\n'
        )
        more = "--properties-file", path, "--model-topic", filled.model_topic
        servers = broker.listener("sasltls")
        filled.learn(10, *more, servers=servers, env={"SECRET": CLIENT_SECRET})
        assert filled.published()
        assert {(request.scope, request.status) for request in endpoint.requests} == {
            ("kafka", 200)
        }

        refused = filled.run(
            *more, "-Xrequest.timeout.ms=1000", servers=servers, env={"SECRET": "hunter2"}
        )
        assert refused.exit_status() and "the OAuth token endpoint gives no token" in refused.log
    logs = "".join(log.read_text() for log in filled.folder.glob("*.log"))
    assert not any(secret in logs for secret in (CLIENT_SECRET, "hunter2", *endpoint.tokens))


def test_an_oauth_endpoint_may_have_a_private_authority(filled, broker):
    with TokenEndpoint(keystore=broker.folder / "server.keystore") as endpoint:
        oauth = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.token.endpoint.url": endpoint.url,
            "sasl.oauthbearer.client.id": CLIENT_ID,
            "sasl.oauthbearer.client.secret": CLIENT_SECRET,
        }
        authority = str(broker.folder / "ca.pem")
        assert sample(filled, broker.listener("sasltls"), oauth | {"ssl.ca.location": authority})
        oauth |= {"security.protocol": "SASL_PLAINTEXT"}
        assert sample(filled, broker.listener("sasl"), oauth | {"https.ca.location": authority})
        asked = len(endpoint.requests)
        with pytest.raises(Outage, match=r"https\.ca\.location"):
            connect(filled, broker.listener("sasl"), oauth)
        assert len(endpoint.requests) == asked


def test_a_folder_of_authorities_and_the_check_of_the_brokers_name(filled, broker, tmp_path):
    (folder := tmp_path / "authorities").mkdir()
    shutil.copy(broker.folder / "client.pem", folder / "a.pem")
    shutil.copy(broker.folder / "ca.pem", folder / "b.crt")
    trust = {"security_protocol": "SSL", "ssl_cafile": str(folder)}
    misnamed = broker.listener("tls").replace("127.0.0.1", "localhost")
    assert sample(filled, broker.listener("tls"), trust) == 10
    assert sample(filled, misnamed, trust | {"ssl_check_hostname": "False"}) == 10
    with pytest.raises(BadSettings, match="is not trusted"):
        connect(filled, misnamed, trust)


@pytest.mark.parametrize("step", [SASL_HANDSHAKE, SASL_AUTHENTICATE])
def test_a_connection_that_drops_during_the_login_is_tried_again(filled, broker, step):
    with Proxy(broker.listener("sasl")) as proxy:
        proxy.hang_ups[step] = 1000
        with pytest.raises(Outage, match="closed the connection") as outage:
            connect(filled, proxy.address, sasl("PLAIN"))
        assert not isinstance(outage.value, BadSettings)
        proxy.hang_ups[step] = 2
        assert sample(filled, proxy.address, sasl("PLAIN")) == 10


def test_a_refusal_that_comes_with_the_hang_up_is_not_lost(filled, broker):
    wrong = tls(broker) | sasl("SCRAM-SHA-512", "SASL_SSL", "not-the-secret")
    with pytest.raises(BadSettings, match="refused the username or password"):
        connect(filled, broker.listener("sasltls"), wrong)


def test_plain_scram_and_tls(filled, broker):
    for mechanism in "PLAIN", "SCRAM-SHA-256":
        assert sample(filled, broker.listener("sasl"), sasl(mechanism)) == 10
    assert sample(filled, broker.listener("tls"), tls(broker)) == 10


def test_pem_text_inside_a_properties_file_with_an_encrypted_key(filled, broker, tmp_path):
    encrypt = ["openssl", "pkcs8", "-topk8", "-in", "client.key", "-passout", "pass:sesame"]
    texts = {
        "ssl.keystore.key": subprocess.check_output(encrypt, cwd=broker.folder, text=True),
        "ssl.keystore.certificate.chain": (broker.folder / "client.pem").read_text(),
        "ssl.truststore.certificates": (broker.folder / "ca.pem").read_text(),
        "security.protocol": "SSL",
    }
    path = tmp_path / "client.properties"
    path.write_text("\n".join(f"{k}=" + " \\\n".join(v.splitlines()) for k, v in texts.items()))
    servers, file = broker.listener("mtls"), str(path)
    assert sample(filled, servers, {"ssl.key.password": "sesame"}, properties_file=file) == 10
    with pytest.raises(SettingsError, match=r"ssl\.key\.password"):
        sample(filled, servers, properties_file=file)


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_wrong_password_is_one_line_without_the_secret(pipeline, each_client, broker, mechanism):
    properties = sasl(mechanism, password="not-the-secret") | {"request.timeout.ms": 2000}
    flags = [part for name, value in properties.items() for part in ("-X", f"{name}={value}")]
    daemon = pipeline.run(*flags, servers=broker.listener("sasl"))
    assert daemon.exit_status() == 2
    assert "refused the username or password" in daemon.log.splitlines()[-1]
    assert "not-the-secret" not in daemon.log and len(daemon.log.splitlines()) <= 2


@pytest.mark.slow
def test_each_way_of_not_connecting_has_its_message(filled, broker, monkeypatch):
    monkeypatch.setattr(check, "with_retries", lambda attempt, wait=0: with_retries(attempt, wait))
    stranger = {"security.protocol": "SSL", "ssl.ca.location": str(broker.folder / "client.pem")}
    for servers, properties, message in [
        (f"127.0.0.1:{free_port()}", {}, "cannot reach the Kafka broker at 127.0.0.1"),
        (broker.listener("tls"), stranger, "is not trusted"),
        (broker.listener("tls"), {}, r"check security.protocol \(PLAINTEXT\)"),
        (broker.listener("sasl"), {}, r"check security.protocol \(PLAINTEXT\)"),
        (broker.address, tls(broker), r"check security.protocol \(SSL\)"),
        (broker.address, sasl("PLAIN"), "does not accept this sasl.mechanism"),
        (broker.listener("mtls"), tls(broker), "the client certificate"),
    ]:
        with pytest.raises(StreamdpError, match=message):
            sample(filled, servers, properties | {"request.timeout.ms": "1000"})
