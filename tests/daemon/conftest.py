import pytest

from tests.daemon.scripted import lives_of


@pytest.fixture
def live(plain, tmp_path):
    return lives_of(plain(3, epsilon=1e9)[1], tmp_path / "state")
