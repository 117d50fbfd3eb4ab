import numpy as np
import pytest

from streamdp.errors import SettingsError
from streamdp.lab.datasets import project, read_file, sphere
from streamdp.settings import InputSettings

CSV = """id,size,colour,kind
1,-40,red,cat
2,30,blue,dog
3,10,red,
4,,red,bird
5,900,green,dog
"""


@pytest.fixture
def pets(tmp_path):
    (path := tmp_path / "pets.csv").write_text(CSV)
    return str(path)


def test_numbers_are_scaled_and_text_is_one_hot(pets, caplog):
    data = read_file(pets, InputSettings(label="kind", ignore=("id",)), "dog", limit=4)
    expected = np.array([[-1, 1, 0], [0.75, 0, 1], [0, 1, 0]])
    np.testing.assert_allclose(data.rows, expected / np.linalg.norm(expected, axis=1)[:, None])
    assert data.labels.tolist() == [0, 1, 0]
    assert "left out 1 records" in caplog.text


@pytest.mark.parametrize(
    ("settings", "positive", "message"),
    [
        (InputSettings(), None, "--label"),
        (InputSettings(label="kind"), None, "--positive"),
        (InputSettings(label="kind"), "fish", "two classes"),
        (InputSettings(label="kind", ignore=("id", "size", "colour")), "dog", "0 columns"),
    ],
)
def test_a_file_that_cannot_be_studied_is_explained(pets, settings, positive, message):
    with pytest.raises(SettingsError, match=message):
        read_file(pets, settings, positive, limit=10)


def test_projected_rows_are_on_the_unit_sphere():
    random = np.random.default_rng(0)
    rows = project(sphere(50, 20, random), 3, random).rows
    assert rows.shape == (50, 3)
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1)
