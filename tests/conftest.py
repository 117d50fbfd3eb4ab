import os
import shutil

import pytest

from tests.broker import Broker, missing_tools

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In parallel, the broker tests keep to two processes, and so to two brokers."""
    for item in items:
        if {"shared_broker", "program"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    on_broker = [item for item in items if "shared_broker" in item.fixturenames]
    for item in on_broker:
        group = "kafka" if item.path.parent.name == "kafka" else "fleet"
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
