import pytest

from tests.workers.fleet import Fleet


@pytest.fixture
def fleet(broker, tmp_path):
    fleet = Fleet(broker, tmp_path)
    yield fleet
    fleet.close()
