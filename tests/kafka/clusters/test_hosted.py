"""Brokers that are not plain Apache Kafka: older requests, and policies on new topics."""

import json

import pytest
from confluent_kafka import admin

from tests.kafka.clusters.policy import Policy, hosted_limits
from tests.kafka.clusters.proxy import FETCH, METADATA, OFFSET_COMMIT, OFFSET_FETCH, PRODUCE
from tests.support import wait_for
from tests.workers.fleet import account

pytestmark = pytest.mark.slow

# A broker that gives topics no id has no request that names them by one.
NO_TOPIC_IDS = {METADATA: 8, FETCH: 11, PRODUCE: 12, OFFSET_COMMIT: 9, OFFSET_FETCH: 9}


def config_of(fleet, topic):
    (described,) = fleet.admin.describe_configs([admin.ConfigResource("topic", topic)]).values()
    return {name: entry.value for name, entry in described.result().items()}


def test_it_learns_and_resumes_where_metadata_stops_at_version_8(fleet, proxy, client):
    proxy.newest_versions = NO_TOPIC_IDS
    flags = *client, "--model-topic", fleet.model_topic
    fleet.create(2)
    fleet.produce(20, 0)
    fleet.produce(10, 1)
    first = fleet.learn(30, *flags)
    fleet.produce(20, 1)
    second = fleet.learn(50, *flags)

    assert second["id"] == first["id"]
    assert fleet.group_offsets() == {0: 20, 1: 30}
    assert json.loads(fleet.published()[-1].value())["records"] == 50
    assert config_of(fleet, fleet.model_topic)["cleanup.policy"] == "compact"
    assert max(version for key, version in proxy.versions_used if key == METADATA) == 8


def test_a_learner_and_a_worker_create_their_topics_within_a_policy(fleet, proxy, client):
    proxy.policy = Policy(hosted_limits)
    fleet.create()
    fleet.produce(50)
    learner = fleet.learner(*client)
    fleet.worker(*client)
    assert account(learner, 50)["lost"] == 0

    cleanup = {
        fleet.model_topic: "compact",
        fleet.updates_topic: "delete",
        fleet.claims_topic: "compact",
    }
    assert proxy.policy.allowed == set(cleanup)
    for topic, expected in cleanup.items():
        config = config_of(fleet, topic)
        assert config["cleanup.policy"] == expected
        assert hosted_limits(config) is None


@pytest.mark.parametrize("role", ["run", "learner"])
def test_the_reason_for_a_refused_topic_is_in_the_log(fleet, proxy, client, role):
    reason = "new topics are ordered through the platform team"
    proxy.policy = Policy(lambda _: reason)
    fleet.create()
    fleet.produce(10)
    if role == "run":
        daemon = fleet.run(*client, "--model-topic", fleet.model_topic)
    else:
        daemon = fleet.learner(*client)
    wait_for(lambda: daemon.process.poll() is not None or reason in daemon.log)
    assert reason in daemon.log
