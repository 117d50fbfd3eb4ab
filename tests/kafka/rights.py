"""A user who has only the rights that a test grants, on the real broker's authorizer."""

from confluent_kafka import admin
from confluent_kafka.admin import AclOperation, AclPermissionType, ResourcePatternType, ResourceType

from tests.broker import USER
from tests.kafka.client.logins import sasl
from tests.support import wait_for


class Rights:
    """Closes every topic and group whose name begins as the pipeline's topic does."""

    def __init__(self, pipeline):
        self._admin = pipeline.admin
        self.servers, self.properties = pipeline.broker.listener("sasl"), sasl("PLAIN")
        self.flags = ["--kafka", self.servers, *(f"-X{k}={v}" for k, v in self.properties.items())]
        prefix = pipeline.topic, ResourcePatternType.PREFIXED, "User:nobody"
        self._add([(kind, *prefix, "all") for kind in ("topic", "group")])

    def grant(self, topics=None, groups=None):
        """Each maps a name to operations, such as "read write"."""
        self._add(
            (kind, name, ResourcePatternType.LITERAL, f"User:{USER}", operation)
            for kind, names in (("topic", topics), ("group", groups))
            for name, operations in (names or {}).items()
            for operation in operations.split()
        )

    def _add(self, rules):
        allow = AclPermissionType.ALLOW
        acls = [
            admin.AclBinding(ResourceType[kind.upper()], *who, "*", AclOperation[op.upper()], allow)
            for kind, *who, op in rules
        ]
        for done in self._admin.create_acls(acls).values():
            done.result()
        # The broker hears of them after the controller has answered.
        anything = ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY
        every = admin.AclBindingFilter(*anything, allow)
        wait_for(lambda: set(acls) <= set(self._admin.describe_acls(every).result()))
