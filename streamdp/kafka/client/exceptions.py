"""Maps client errors to streamdp's own. A client's message could hold a secret or a record."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.kafka.background import RETRY_SECONDS, Outage

T = TypeVar("T")

CONNECT_SECONDS = 5
NO_TOKEN = (
    "the OAuth token endpoint gives no token; check its URL, https.ca.location, "
    "and the client's id and secret"
)
_MUST_REJOIN = {"REBALANCE_IN_PROGRESS", "ILLEGAL_GENERATION", "UNKNOWN_MEMBER_ID"}


class BadSettings(Outage):
    """A failure that means wrong settings at start-up, but may be transient later."""


class UnknownTopic(Outage):
    """A topic does not exist, or not yet."""


class GroupConflict(Outage):
    """The group is full, or is held by members in another role."""


class Rebalance(Outage):
    def __init__(self, group: str) -> None:
        super().__init__(f"the group {group!r} is rebalancing")


class OffsetLost(Outage):
    """The offset being read is no longer in the log, or must be checked again."""


class UnreadableBatch(Outage):
    """A batch is damaged, or the client cannot parse it."""


class Fenced(PrivacyError):
    """Kafka has given a static member's place to a later join, which may have been its own."""


class AccessDenied(SettingsError):
    """An ACL is missing. Kafka says so whether or not the topic or the group exists."""


class RecordRefused(StreamdpError):
    """The broker finds a message invalid, as a compacted topic does one without a key."""


class TopicRejected(StreamdpError):
    """The cluster refuses to create a topic with these settings."""


def translate(name: str, kind: Literal["topic", "group"], which: str) -> Exception:
    """Return the exception for the name of a Kafka protocol error or a client error."""
    subject = f"the {kind} {which!r}"
    if name.endswith("AUTHORIZATION_FAILED"):
        return AccessDenied(f"Kafka denies this user access to {subject} ({name})")
    if name in _MUST_REJOIN:
        return Rebalance(which)
    match name:
        case "UNKNOWN_TOPIC_OR_PARTITION" | "UNKNOWN_TOPIC_OR_PART" if kind == "topic":
            return UnknownTopic(f"{subject} does not exist")
        case "INVALID_TOPIC" | "TOPIC_EXCEPTION" | "INVALID_GROUP_ID":
            return SettingsError(f"{which!r} is not a valid name for a {kind}")
        case "INVALID_SESSION_TIMEOUT":
            return SettingsError(
                "the broker does not allow this session.timeout.ms; set it with -X"
            )
        case "INCONSISTENT_GROUP_PROTOCOL" | "GROUP_MAX_SIZE_REACHED":
            return GroupConflict(
                f"{subject} is full, or is held by another kind of reader or client"
            )
        case "FENCED_INSTANCE_ID":
            return Fenced(
                f"an instance with a copy of this state folder took over {subject}. "
                "Run only one of them"
            )
        case "INVALID_RECORD":
            return RecordRefused(
                f"{subject} refuses a message. If it is compacted, every record needs a key"
            )
        case "IncompatibleBrokerVersion" | "UNSUPPORTED_VERSION" | "_UNSUPPORTED_FEATURE":
            return StreamdpError(f"the broker is too old for a request about {subject}")
    return Outage(f"Kafka cannot serve {subject} for now ({name})")


def check_creation(name: str, reason: str | None, topic: str) -> None:
    """Raise if creation failed. The broker's reason is about topic settings, so it may be shown."""
    if name == "POLICY_VIOLATION" or (name.startswith("INVALID_") and name != "INVALID_TOPIC"):
        why = " ".join((reason or name).split())
        raise TopicRejected(f"Kafka refuses to create the topic {topic!r}: {why}")
    if name not in ("NO_ERROR", "TOPIC_ALREADY_EXISTS"):
        raise translate(name, "topic", topic)


def diagnose(reported: str, servers: Sequence[str], protocol: str) -> Outage:
    """Return the reason why no connection was made, from what the client reported."""
    broker = f"the Kafka broker at {', '.join(servers)}"
    if "Failed to acquire SASL OAUTHBEARER token" in reported:
        return Outage(NO_TOKEN)
    if "certificate verify failed" in reported:
        return BadSettings(
            f"the certificate of {broker} is not trusted; check ssl.ca.location and the host's name"
        )
    # Only the broker's own answer is a refusal. librdkafka calls a lost connection "Local".
    if re.search("IllegalSaslState|UnsupportedSaslMechanism|handshake failed: Broker", reported):
        return BadSettings(f"{broker} does not accept this sasl.mechanism on this port")
    if re.search("SaslAuthenticationFailed|SASL authentication error(?!.*Local: )", reported):
        return BadSettings(
            f"authentication failed: {broker} refused the username or password, or the token"
        )
    if re.search("DNS|Failed to resolve", reported):
        return Outage(f"cannot reach {broker}: no such host")
    if re.search("ECONNREFUSED|UNREACH|unable to connect|Connect to .* failed", reported):
        return Outage(f"cannot reach {broker}")
    certificate = " and the client certificate" if protocol.endswith("SSL") else ""
    return Outage(
        f"{broker} does not answer, or closed the connection; "
        f"if it is running, check security.protocol ({protocol}){certificate}"
    )


def with_retries(attempt: Callable[[], T], seconds: float = CONNECT_SECONDS) -> T:
    """Call `attempt`, retrying after each Outage for up to `seconds`."""
    began = time.monotonic()
    while True:
        try:
            return attempt()
        except Outage as outage:
            waited = time.monotonic() - began
            # A topic that was created a moment ago may not have reached every broker.
            if isinstance(outage, BadSettings) or (isinstance(outage, UnknownTopic) and waited > 2):
                raise SettingsError(str(outage)) from None
            if waited > seconds:
                raise StreamdpError(str(outage)) from None
            time.sleep(RETRY_SECONDS)
