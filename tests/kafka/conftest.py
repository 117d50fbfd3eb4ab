import os

import pytest

from tests.broker import Broker, missing_tools
from tests.kafka.pipeline import Pipeline
from tests.kafka.schema_registry import SchemaRegistry


@pytest.fixture(scope="session")
def shared_broker():
    if reason := missing_tools():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with Broker(secure=True) as broker:
        yield broker


@pytest.fixture
def broker(shared_broker):
    shared_broker.start()  # in case a test failed while it was stopped
    return shared_broker


@pytest.fixture
def pipeline(broker, tmp_path):
    pipeline = Pipeline(broker, tmp_path)
    yield pipeline
    pipeline.close()


@pytest.fixture
def registry():
    registry = SchemaRegistry()
    yield registry
    registry.close()
