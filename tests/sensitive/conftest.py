import pytest

from streamdp.training import stages


@pytest.fixture
def costly_histograms(monkeypatch):
    """As at a small ε. The gradient's share then rises when discovery ends."""
    monkeypatch.setattr(stages, "LEAST_HISTOGRAMS", 1)
