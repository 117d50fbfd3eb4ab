"""Client properties for the test broker's secure listeners."""

from tests.broker import PASSWORD, USER


def sasl(mechanism, protocol="SASL_PLAINTEXT", password=PASSWORD):
    return {
        "security.protocol": protocol,
        "sasl.mechanism": mechanism,
        "sasl.username": USER,
        "sasl.password": password,
    }


def tls(broker):
    return {"security.protocol": "SSL", "ssl.ca.location": str(broker.folder / "ca.pem")}
