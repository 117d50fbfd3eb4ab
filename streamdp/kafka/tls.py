"""TLS settings, from the `ssl.*` properties."""

import re
import ssl
import tempfile
from dataclasses import dataclass
from pathlib import Path

from streamdp.errors import SettingsError
from streamdp.kafka.properties import HOST_CHECK, Properties

_BLOCK = re.compile(r"(-----BEGIN [A-Z0-9 ]+-----)(.*?)(-----END [A-Z0-9 ]+-----)", re.DOTALL)
_USUAL = {
    "ssl.ca.location": "(?-i:probe)",  # librdkafka's word for the system's authorities
    "ssl.truststore.type": "PEM",
    "ssl.keystore.type": "PEM",
    "ssl.protocol": r"TLS(v1\.[23])?",
    "ssl.enabled.protocols": r"TLSv1\.2, ?TLSv1\.3|TLSv1\.3, ?TLSv1\.2",
    "enable.ssl.certificate.verification": "true",
}


@dataclass(frozen=True, repr=False)
class Tls:
    """The settings as a context, and as the PEM texts that it was made from."""

    context: ssl.SSLContext
    authorities: str  # in place of the system's, unless it is empty
    certificates: str
    key: str
    password: str


def take_tls(properties: Properties, prefix: str = "") -> Tls:
    for name, usual in _USUAL.items():
        properties.take_if(prefix + name, usual)
    authorities = "".join(take_pem(properties, f"{prefix}ssl.ca"))
    context = trusting(authorities, f"{prefix}ssl.ca")
    check = properties.choose(prefix + HOST_CHECK, "HTTPS", "HTTPS", "NONE", "TRUE", "FALSE", "")
    context.check_hostname = check in ("HTTPS", "TRUE")
    identity = [
        block
        for part in ("certificate", "key")
        for block in take_pem(properties, f"{prefix}ssl.{part}")
    ]
    certificates = "".join(block for block in identity if "PRIVATE KEY-----" not in block)
    key = "".join(block for block in identity if "PRIVATE KEY-----" in block)
    password = properties.take(f"{prefix}ssl.key.password") if identity else ""
    if identity:
        _load_identity(context, certificates + key, password)
    return Tls(context, authorities, certificates, key, password)


def trusting(authorities: str, name: str) -> ssl.SSLContext:
    """Return a context that trusts these authorities, or if there are none the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if authorities:
            context.load_verify_locations(cadata=authorities)
        else:
            context.load_default_certs()
    except (ssl.SSLError, TypeError):
        raise SettingsError(f"the trust store ({name}.*) holds no valid certificate") from None
    return context


def take_pem(properties: Properties, part: str) -> list[str]:
    """Return the PEM blocks in the file or folder PART.location, or else in PART.pem."""
    if location := properties.take(name := f"{part}.location"):
        try:
            files = (
                filter(Path.is_file, path.iterdir())
                if (path := Path(location)).is_dir()
                else [path]
            )
            text = "".join(file.read_text("latin-1") for file in sorted(files))
        except OSError as error:
            raise SettingsError(f"cannot read {properties.shown(name)}: {error.strerror}") from None
    elif not (text := properties.take(name := f"{part}.pem")):
        return []
    if not (blocks := _BLOCK.findall(text)):
        raise properties.error(
            name,
            "is not PEM. Convert a JKS or PKCS12 store with "
            "`keytool -importkeystore -deststoretype PKCS12` and then `openssl pkcs12`. "
            "A public authority, such as Amazon's, needs no store",
        )
    return [f"{begin}\n{_lines(body)}\n{end}\n" for begin, body, end in blocks]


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
            "and ssl.key.password if that is encrypted"
        ) from None
    except OSError:
        raise SettingsError("a TLS client key needs a writable temporary folder") from None
