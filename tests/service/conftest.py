import pytest

from tests.service.days import lives_of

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


@pytest.fixture
def plain(tmp_path):
    """Flags for raw features and a tiny step, so that the weights are a sum over the records."""

    def flags(dimensions=3, epsilon=1, batch_size=10):
        features = "\n".join(f'x{i} = "raw"' for i in range(dimensions))
        path = tmp_path / "plain.toml"
        path.write_text(EXACT.format(epsilon=epsilon, features=features, batch_size=batch_size))
        return ["--config", path, "--state", tmp_path / "state"]

    return flags


@pytest.fixture
def live(plain, tmp_path):
    return lives_of(plain(3, epsilon=1e9)[1], tmp_path / "state")
