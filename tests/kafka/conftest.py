import pytest

from tests.kafka.pipeline import Pipeline
from tests.kafka.schema_registry import SchemaRegistry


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
