import gc
import os
import shutil
from collections import defaultdict
from contextlib import closing

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy reads it when it is imported

from tests.broker import Broker, shared
from tests.counting import AXES, exact_settings
from tests.kafka.pipeline import CLIENTS, Pipeline
from tests.kafka.values.schema_registry import SchemaRegistry
from tests.workers.fleet import Fleet


def pytest_collection_modifyitems(items):
    """Files of slow tests go first, so that none of them is left to run alone at the end."""
    slow = defaultdict(list)
    for item in items:
        slow[item.path].append(item.get_closest_marker("slow") is not None)
    items.sort(key=lambda item: -sum(slow[item.path]) / len(slow[item.path]))


def pytest_collection_finish():
    """Tests make millions of records, and each collection would walk pandas and the rest again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def program():
    """The path of an outside program. Without it the test skips, or fails in CI."""

    def find(name):
        if (path := shutil.which(name)) is None:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}")
        return path

    return find


@pytest.fixture(scope="session")
def java(program):
    program("java")
    program("mvn")


@pytest.fixture(scope="session")
def shared_broker(java, program, tmp_path_factory):
    program("openssl")
    folder = tmp_path_factory.getbasetemp()
    with shared(folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) as broker:
        yield broker


@pytest.fixture
def own_broker(java):
    """For a test that stops its broker. Its pipeline or fleet then uses this one too."""
    with Broker() as broker:
        yield broker


@pytest.fixture
def broker(request):
    own = "own_broker" in request.fixturenames
    return request.getfixturevalue("own_broker" if own else "shared_broker")


@pytest.fixture
def pipeline(broker, tmp_path):
    with closing(Pipeline(broker, tmp_path)) as pipeline:
        yield pipeline


@pytest.fixture
def exact(pipeline):
    """A pipeline whose weights count the events on each axis."""
    (pipeline.folder / "streamdp.toml").write_text(exact_settings(AXES, epsilon=1e9))
    return pipeline


@pytest.fixture
def fleet(broker, tmp_path):
    with closing(Fleet(broker, tmp_path)) as fleet:
        yield fleet


@pytest.fixture(params=CLIENTS)
def each_client(request, pipeline):
    pipeline.kafka_client = request.param
    return request.param


@pytest.fixture
def registry():
    with closing(SchemaRegistry()) as registry:
        yield registry


@pytest.fixture
def plain(tmp_path):
    """Flags for raw features and a tiny step, so that the weights are a sum over the records."""

    def flags(dimensions=3, epsilon=1, batch_size=10):
        path = tmp_path / "plain.toml"
        path.write_text(exact_settings(dimensions, epsilon, batch_size))
        return ["--config", path, "--state", tmp_path / "state"]

    return flags
