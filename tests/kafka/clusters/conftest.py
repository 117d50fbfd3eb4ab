import os

import pytest

from tests.broker import missing_tools
from tests.kafka.clusters.proxy import Proxy
from tests.kafka.pipeline import DAEMON_CLIENTS, choose
from tests.workers.fleet import Fleet


@pytest.fixture(scope="session")
def java():
    if reason := missing_tools():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(params=DAEMON_CLIENTS)
def client(request):
    """The flag that chooses a Kafka client. A test that takes it runs on each."""
    return choose(request.param)


@pytest.fixture
def fleet(broker, tmp_path):
    fleet = Fleet(broker, tmp_path)
    yield fleet
    fleet.close()


@pytest.fixture
def proxy(fleet):
    """Stands between the broker and streamdp. The test's own clients go round it."""
    with Proxy(fleet.broker.address) as proxy:
        fleet.broker = proxy
        yield proxy
