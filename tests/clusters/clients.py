"""The Kafka clients that streamdp can use."""

CLIENTS = ("kafka-python", "confluent")


def choose(name):
    return "--kafka-client", name
