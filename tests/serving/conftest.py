import pytest

from tests.kafka.pipeline import Daemon


@pytest.fixture
def serve(tmp_path):
    """Starts `streamdp serve` on a free port."""
    started = []

    def start(*arguments, env=None):
        started.append(Daemon(arguments, tmp_path / f"serve-{len(started)}.log", env, "serve"))
        return started[-1]

    yield start
    for scorer in started:
        scorer.kill()
