"""A real Apache Kafka broker on loopback, in KRaft mode.

`python tests/broker.py` starts one, prints its HOST:PORT, and stops it on SIGTERM or Ctrl-C.
It needs Java 17 and Maven, which fetches the jars that pom.xml names.
"""

import argparse
import base64
import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

HOST = "127.0.0.1"
USER = "alice"
PASSWORD = "correct-horse-battery"
SECURE_LISTENERS = {"sasl": "SASL_PLAINTEXT", "sasltls": "SASL_SSL", "tls": "SSL", "mtls": "SSL"}

POM = Path(__file__).with_name("pom.xml")
JAVA = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
START_SECONDS = 90


def missing_tools() -> str | None:
    """Why no broker can run here, or None."""
    missing = [tool for tool in ("java", "mvn") if shutil.which(tool) is None]
    return f"the Kafka broker needs {' and '.join(missing)} on the PATH" if missing else None


def classpath(profile: str = "") -> str:
    """The broker's jars. Maven is slow, so its answer is kept until the pom changes."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamdp-tests"
    digest = hashlib.sha256(POM.read_bytes() + profile.encode()).hexdigest()
    kept = folder / f"classpath-{digest[:16]}"
    if not kept.exists() or not all(Path(j).exists() for j in kept.read_text().split(os.pathsep)):
        folder.mkdir(parents=True, exist_ok=True)
        fresh = kept.with_suffix(f".{os.getpid()}")
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"
        command = ["mvn", "-q", "-B", "-f", str(POM), goal, f"-Dmdep.outputFile={fresh}"]
        command += ["-P", profile] if profile else []
        maven = subprocess.run(command, capture_output=True, text=True)
        if maven.returncode:
            raise RuntimeError(f"Maven could not fetch Kafka:\n{maven.stdout}{maven.stderr}")
        fresh.replace(kept)
    return kept.read_text()


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(b"\x10" + uuid.uuid4().bytes[1:]).decode().rstrip("=")


class Broker:
    """Keeps its ports and its data across `stop` and `start`, until `close`.

    With `secure`, it also has the SECURE_LISTENERS. They accept USER and PASSWORD by PLAIN and
    SCRAM, and any unsigned JWT by OAUTHBEARER. `folder` holds ca.pem, client.pem and client.key.
    An ACL on a topic or a group closes it to all others who log in, and never to `address`.
    `profile` names another release of Kafka in pom.xml.
    """

    main_class = "kafka.Kafka"
    started = b"Kafka Server started"

    def __init__(
        self,
        secure: bool = False,
        properties: dict[str, str] | None = None,
        node: int = 1,
        cluster_id: str | None = None,
        profile: str = "",
    ) -> None:
        self.node, self._profile = node, profile
        self.folder = Path(tempfile.mkdtemp(prefix="streamdp-broker-"))
        self._protocols = {"plain": "PLAINTEXT"} | (SECURE_LISTENERS if secure else {})
        names = [*self._protocols, "controller"]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self._process: subprocess.Popen[bytes] | None = None
        self._users_to_add = secure
        self._groups_to_prepare = not (cluster_id or profile)
        self.address = self.listener("plain")
        self._format(cluster_id or new_cluster_id())
        self._properties = self._settings() | (self._security() if secure else {})
        self.configure(properties or {})

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._process.pid

    def listener(self, name: str) -> str:
        return f"{HOST}:{self._ports[name]}"

    def configure(self, changes: Mapping[str, str | None]) -> None:
        """For the next start. None unsets a property."""
        merged = {**self._properties, **changes}
        self._properties = {key: value for key, value in merged.items() if value is not None}
        _write_properties(self.folder / "server.properties", self._properties)

    def without_controller(self) -> dict[str, str]:
        """The listeners of a broker whose controller is elsewhere."""
        return dict.fromkeys(("listeners", "advertised.listeners"), f"PLAIN://{self.address}")

    def launch(self) -> None:
        """Does not wait, so that several can start at once. Harmless if it is running."""
        if self._process is not None:
            return
        settings = str(self.folder / "server.properties")
        command = [*JAVA, "-cp", classpath(self._profile), self.main_class, settings]
        with (self.folder / "broker.log").open("wb") as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=self.folder
            )

    def start(self) -> None:
        """Returns once the broker serves clients. Harmless if it is running."""
        self.launch()
        log = self.folder / "broker.log"
        deadline = time.monotonic() + START_SECONDS
        while self.started not in log.read_bytes():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"the broker did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.1)
        if self._groups_to_prepare:
            self._prepare_groups()
            self._groups_to_prepare = False
        if self._users_to_add:
            self._add_scram_users()
            self._users_to_add = False

    def stop(self) -> None:
        """A clean shutdown."""
        if self._process is not None:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(30)
        self.kill()

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _format(self, cluster_id: str) -> None:
        # All that `kafka-storage format` must write for one node, without starting a second JVM.
        (self.folder / "data").mkdir()
        identity = {"version": "1", "node.id": str(self.node), "cluster.id": cluster_id}
        _write_properties(self.folder / "data" / "meta.properties", identity)

    def _settings(self) -> dict[str, str]:
        def urls(names: list[str]) -> str:
            return ",".join(f"{name.upper()}://{self.listener(name)}" for name in names)

        protocols = self._protocols | {"controller": "PLAINTEXT"}
        return {
            "process.roles": "broker,controller",
            "node.id": str(self.node),
            "log.dirs": str(self.folder / "data"),
            "listeners": urls(list(protocols)),
            "advertised.listeners": urls(list(protocols)),
            "listener.security.protocol.map": ",".join(
                f"{name.upper()}:{protocol}" for name, protocol in protocols.items()
            ),
            "inter.broker.listener.name": "PLAIN",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"{self.node}@{self.listener('controller')}",
            "offsets.topic.replication.factor": "1",
            "offsets.topic.num.partitions": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            "transaction.state.log.num.partitions": "1",
            "group.initial.rebalance.delay.ms": "0",
            "group.min.session.timeout.ms": "1000",
            "group.consumer.min.heartbeat.interval.ms": "200",
            "group.consumer.heartbeat.interval.ms": "200",
            "log.cleaner.dedupe.buffer.size": str(8 << 20),
            "num.network.threads": "1",
            "num.io.threads": "2",
            # After a kill, the broker cannot register again until its last session has expired.
            "broker.heartbeat.interval.ms": "500",
            "broker.session.timeout.ms": "4000",
        }

    def _security(self) -> dict[str, str]:
        self._make_certificates()
        modules = "org.apache.kafka.common.security"
        plain = f'{modules}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        scram = f"{modules}.scram.ScramLoginModule required;"
        oauth = f"{modules}.oauthbearer.OAuthBearerLoginModule required;"
        logins = {"plain": plain, "oauthbearer": oauth}
        logins |= {"scram-sha-256": scram, "scram-sha-512": scram}
        return {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(self.folder / "server.keystore"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.folder / "ca.pem"),
            "listener.name.mtls.ssl.client.auth": "required",
        } | {
            f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
            for listener in ("sasl", "sasltls")
            for mechanism, login in logins.items()
        }

    def _make_certificates(self) -> None:
        def issue(name: str, *options: str) -> None:
            command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
            command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
            command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

        issue("ca", "-addext", "keyUsage=critical,keyCertSign")
        leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        issue("server", *leaf, "-addext", f"subjectAltName=IP:{HOST}")
        issue("client", *leaf)
        parts = [(self.folder / name).read_text() for name in ("server.key", "server.pem")]
        (self.folder / "server.keystore").write_text("".join(parts))

    def _prepare_groups(self) -> None:
        from kafka import KafkaAdminClient, errors

        with contextlib.closing(KafkaAdminClient(bootstrap_servers=self.address)) as client:
            # The protocol of KIP-848, which `kafka-storage format` switches on from Kafka 4.
            client.update_features({"group.version": 1})
            # Kafka makes its topic of offsets at the first question about a group, and refuses it.
            for _ in range(10 * START_SECONDS):
                with contextlib.suppress(errors.RetriableError):
                    client.list_group_offsets("first")
                    return
                time.sleep(0.1)
        raise RuntimeError("the broker's group coordinator did not start")

    def _add_scram_users(self) -> None:
        from confluent_kafka import admin

        client = admin.AdminClient({"bootstrap.servers": self.address})
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            strength = admin.ScramCredentialInfo(mechanism, 4096)
            user = admin.UserScramCredentialUpsertion(USER, strength, PASSWORD.encode())
            client.alter_user_scram_credentials([user])[USER].result(30)


class SharedBroker(NamedTuple):
    """A secure Broker that other tests are using too, so it cannot be stopped."""

    folder: Path
    listeners: dict[str, str]

    @property
    def address(self) -> str:
        return self.listener("plain")

    def listener(self, name: str) -> str:
        return self.listeners[name]


@contextlib.contextmanager
def shared(meeting_place: Path) -> Iterator[SharedBroker]:
    """One broker for several processes. The first to come starts it, and the last to go ends it."""
    note = meeting_place / "broker.json"

    @contextlib.contextmanager
    def alone() -> Iterator[None]:
        with (meeting_place / "broker.turn").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield

    with (meeting_place / "broker.users").open("w") as users:
        with alone():
            fcntl.flock(users, fcntl.LOCK_SH)
            if not note.exists():
                broker = Broker(secure=True).__enter__()
                listeners = {name: broker.listener(name) for name in ("plain", *SECURE_LISTENERS)}
                note.write_text(json.dumps([broker.pid, str(broker.folder), listeners]))
            pid, folder, listeners = json.loads(note.read_text())
        try:
            yield SharedBroker(Path(folder), listeners)
        finally:
            with alone(), contextlib.suppress(BlockingIOError):
                fcntl.flock(users, fcntl.LOCK_UN)
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails while others use it
                note.unlink()
                os.kill(pid, signal.SIGKILL)
                shutil.rmtree(folder, ignore_errors=True)


def _write_properties(path: Path, properties: dict[str, str]) -> None:
    path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--secure", action="store_true", help="add SASL and TLS listeners")
    secure = parser.parse_args().secure
    if reason := missing_tools():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), Broker(secure) as broker:
        print(broker.address, flush=True)
        if secure:
            for name in SECURE_LISTENERS:
                print(name, broker.listener(name))
            print("certificates", broker.folder, flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    del sys.path[0]  # or tests/kafka would hide kafka-python
    main()
