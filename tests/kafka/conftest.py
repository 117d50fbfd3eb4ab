import pytest

from tests.kafka.pipeline import CLIENTS, Pipeline
from tests.kafka.values.schema_registry import SchemaRegistry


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


@pytest.fixture(params=CLIENTS)
def each_client(request, pipeline):
    pipeline.kafka_client = request.param
    return request.param
