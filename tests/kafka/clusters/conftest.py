import pytest

from tests.kafka.clusters.proxy import Proxy
from tests.kafka.pipeline import DAEMON_CLIENTS, choose


@pytest.fixture(params=DAEMON_CLIENTS)
def client(request):
    """The flag that chooses a Kafka client. A test that takes it runs on each."""
    return choose(request.param)


@pytest.fixture
def proxy(fleet):
    """Stands between the broker and streamdp. The test's own clients go round it."""
    with Proxy(fleet.broker.address) as proxy:
        fleet.broker = proxy
        yield proxy
