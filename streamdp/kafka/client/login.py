"""How to log in to the brokers, from the `sasl.*` properties."""

from dataclasses import dataclass, replace

from streamdp.errors import SettingsError
from streamdp.http_client import Endpoint, parse_url
from streamdp.kafka.properties import JAAS, Properties
from streamdp.kafka.tls import Tls, take_pem, trusting

_WITH_PASSWORD = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"
_MODULES = r"([\w.]+\.)?(Plain|Scram|OAuthBearer|Krb5|IAM)LoginModule"
_HANDLER = "sasl.login.callback.handler.class"
_OTHER_GRANTS = {
    f"sasl.oauthbearer.{name}" for name in ("grant.type", "config", "metadata.authentication.type")
}
# For each of the other mechanisms: what Java and librdkafka must be told, and streamdp need not.
_IMPLIED = {
    "OAUTHBEARER": {
        _HANDLER: r"org\.apache\..*\.OAuthBearerLoginCallbackHandler",
        "sasl.oauthbearer.method": "oidc",
        "https.truststore.type": "PEM",
    },
    "GSSAPI": {
        f"{JAAS}.{option}": "true" for option in ("useKeyTab", "storeKey", "useTicketCache")
    },
    "AWS_MSK_IAM": {
        "sasl.client.callback.handler.class": r"software\.amazon\..*\.IAMClientCallbackHandler"
    },
}


@dataclass(frozen=True, repr=False)
class OAuth:
    """The client-credentials grant."""

    endpoint: Endpoint
    client_id: str
    secret: str
    scope: str
    extensions: str  # NAME=VALUE, with commas between them
    authorities: str  # as PEM, those that the properties name for the endpoint


@dataclass(frozen=True, repr=False)
class Login:
    mechanism: str = ""
    username: str = ""
    password: str = ""
    oauth: OAuth | None = None
    delegated: str = ""  # a pattern of the properties that the client must read itself


def take_login(properties: Properties, tls: Tls | None) -> Login:
    mechanism = properties.choose("sasl.mechanism", "", *_WITH_PASSWORD, *_IMPLIED)
    properties.take_if(JAAS, _MODULES)
    properties.take_if("sasl.oauthbearer.grant.type", "client_credentials")
    if mechanism == "OAUTHBEARER" and properties.left().keys() & _OTHER_GRANTS:
        return Login(mechanism, delegated=r"(enable\.)?sasl\.oauthbearer\..*|https\.ca\..*")
    for name, implied in _IMPLIED.get(mechanism, {}).items():
        properties.take_if(name, implied)
    if mechanism == "OAUTHBEARER":
        return Login(mechanism, oauth=_take_oauth(properties, tls))
    if mechanism not in _WITH_PASSWORD:
        return Login(mechanism, delegated=r"sasl\.kerberos\..*" if mechanism == "GSSAPI" else "")
    username, password = properties.take("sasl.username"), properties.take("sasl.password")
    if not (username and password):
        raise SettingsError(
            f"SASL needs sasl.{'password' if username else 'username'}, "
            f"or a username and a password in {JAAS}"
        )
    return Login(mechanism, username, password)


def _take_oauth(properties: Properties, tls: Tls | None) -> OAuth:
    if _HANDLER in properties.left():
        raise properties.error(
            _HANDLER,
            "names a Java class, which streamdp cannot run. For Amazon MSK, set "
            "sasl.mechanism=AWS_MSK_IAM, and otherwise sasl.oauthbearer.token.endpoint.url",
        )
    names = "token.endpoint.url", "client.id", "client.secret", "scope", "extensions"
    url, client_id, secret, scope, extensions = (
        properties.take(f"sasl.oauthbearer.{name}") for name in names
    )
    if not ((endpoint := parse_url(url.strip())) and client_id and secret):
        raise SettingsError(f"OAUTHBEARER needs sasl.oauthbearer.{', .'.join(names[:3])}")
    if not endpoint.origin.startswith("https:"):
        return OAuth(endpoint, client_id, secret, scope, extensions, "")
    # Without authorities of its own, the endpoint may have a public one, or the brokers'.
    authorities = "".join(take_pem(properties, "https.ca"))
    context = trusting(authorities, "https.ca")
    if not authorities and tls and (authorities := tls.authorities):
        context.load_verify_locations(cadata=authorities)
    return OAuth(replace(endpoint, tls=context), client_id, secret, scope, extensions, authorities)
