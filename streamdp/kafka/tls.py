"""Builds TLS settings from Java's or librdkafka's `ssl.*` properties."""

import re
import ssl
import tempfile
from pathlib import Path

from streamdp.errors import SettingsError

# For each part: the properties that name a file, then those that hold the PEM text itself.
_AUTHORITY = (
    ("ssl.ca.location", "ssl.truststore.location"),
    ("ssl.ca.pem", "ssl.truststore.certificates"),
)
_CERTIFICATE = (
    ("ssl.certificate.location", "ssl.keystore.location"),
    ("ssl.certificate.pem", "ssl.keystore.certificate.chain"),
)
_KEY = (("ssl.key.location",), ("ssl.key.pem", "ssl.keystore.key"))
_KEY_PASSWORD = "ssl.key.password"
_HOST_CHECK = "ssl.endpoint.identification.algorithm"

TLS_PROPERTIES = frozenset(
    [name for part in (_AUTHORITY, _CERTIFICATE, _KEY) for names in part for name in names]
    + [_KEY_PASSWORD, _HOST_CHECK, "ssl.truststore.type", "ssl.keystore.type"]
)

_BLOCK = re.compile(r"(-----BEGIN [A-Z0-9 ]+-----)(.*?)(-----END [A-Z0-9 ]+-----)", re.DOTALL)


def tls_context(properties: dict[str, str], prefix: str = "") -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.check_hostname = properties.get(prefix + _HOST_CHECK, "https") not in ("", "none")
    authority, certificate, key = (
        _pem(properties, prefix, *part) for part in (_AUTHORITY, _CERTIFICATE, _KEY)
    )
    try:
        if authority:
            context.load_verify_locations(cadata=authority)
        else:
            context.load_default_certs()
    except ssl.SSLError:
        raise SettingsError(f"the {prefix}ssl trust store holds no valid certificate") from None
    if certificate or key:
        _load_identity(context, certificate + key, properties.get(prefix + _KEY_PASSWORD, ""))
    return context


def librdkafka_tls(properties: dict[str, str]) -> dict[str, str]:
    """Return the settings of `tls_context` as librdkafka options."""
    identity = _pem(properties, "", *_CERTIFICATE) + _pem(properties, "", *_KEY)
    blocks = [block[0] + "\n" for block in _BLOCK.finditer(identity)]
    options = {
        "ssl.ca.pem": _pem(properties, "", *_AUTHORITY),
        "ssl.certificate.pem": "".join(b for b in blocks if "PRIVATE KEY-----" not in b),
        "ssl.key.pem": "".join(b for b in blocks if "PRIVATE KEY-----" in b),
        _KEY_PASSWORD: properties.get(_KEY_PASSWORD, ""),
        _HOST_CHECK: "none" if properties.get(_HOST_CHECK) in ("", "none") else "https",
    }
    return {name: value for name, value in options.items() if value}


def _pem(
    properties: dict[str, str], prefix: str, files: tuple[str, ...], texts: tuple[str, ...]
) -> str:
    for name in (*files, *texts):
        if not (value := properties.get(prefix + name)):
            continue
        if name in files:
            try:
                value = Path(value).read_text("latin-1")
            except OSError as error:
                raise SettingsError(f"cannot read {prefix}{name}: {error.strerror}") from None
        if not (blocks := _BLOCK.findall(value)):
            raise SettingsError(
                f"{prefix}{name} is not PEM. Convert a JKS or PKCS12 store with "
                "`keytool -importkeystore -deststoretype PKCS12` and then `openssl pkcs12`"
            )
        return "".join(f"{begin}\n{_lines(body)}\n{end}\n" for begin, body, end in blocks)
    return ""


def _lines(body: str) -> str:
    # A properties file joins the lines of a block. An old encrypted key has headers to keep.
    return body.strip() if ":" in body else "\n".join(re.findall(".{1,64}", "".join(body.split())))


def _load_identity(context: ssl.SSLContext, pem: str, password: str) -> None:
    try:
        # Python loads a key only from a file. This one is private, and is deleted at once.
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(pem)
            file.flush()
            context.load_cert_chain(file.name, password=lambda: password)
    except ssl.SSLError:
        raise SettingsError(
            "cannot load the TLS client certificate: it needs its own key, "
            f"and {_KEY_PASSWORD} if that is encrypted"
        ) from None
    except OSError:
        raise SettingsError("a TLS client key needs a writable temporary folder") from None
