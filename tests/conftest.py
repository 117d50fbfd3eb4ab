import os
import shutil

import pytest

from tests.broker import Broker, missing_tools

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

EXACT = """
[privacy]
epsilon = {epsilon}
delta = 0
quality_share = 0
[input]
label = "y"
[features]
{features}
[learning]
batch_size = {batch_size}
step_size = 1e-6
momentum = 0
averaging = "none"
intercept = false
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In parallel, the broker tests keep to two processes, and so to two brokers."""
    for item in items:
        if {"shared_broker", "program"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    on_broker = [item for item in items if "shared_broker" in item.fixturenames]
    for item in on_broker:
        group = (
            "kafka"
            if "kafka" in item.path.parts[-3:] and "clusters" not in item.path.parts
            else "fleet"
        )
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture
def program():
    """The path of an outside program. Without it the test skips, or fails in CI."""

    def find(name):
        if (path := shutil.which(name)) is None:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}")
        return path

    return find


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
def plain(tmp_path):
    """Flags for raw features and a tiny step, so that the weights are a sum over the records."""

    def flags(dimensions=3, epsilon=1, batch_size=10):
        features = "\n".join(f'x{i} = "raw"' for i in range(dimensions))
        path = tmp_path / "plain.toml"
        path.write_text(EXACT.format(epsilon=epsilon, features=features, batch_size=batch_size))
        return ["--config", path, "--state", tmp_path / "state"]

    return flags
