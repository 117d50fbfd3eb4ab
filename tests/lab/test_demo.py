import numpy as np
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

from streamdp.lab.demo import score
from tests.support import streamdp


@pytest.mark.slow
def test_the_private_model_beats_the_majority_class():
    done = streamdp("demo", "--epsilon", 8)  # so little noise that chance cannot fail the test
    assert (done.returncode, done.stderr) == (0, "")
    assert "ε = 8 " in done.stdout
    rows = (line.rsplit(maxsplit=2) for line in done.stdout.splitlines()[-3:])
    accuracy = {name: float(value) for name, value, _ in rows}
    assert accuracy["streamdp, private"] > accuracy["majority class"] + 0.02
    assert accuracy["River, not private"] > accuracy["majority class"] + 0.02


def test_scores_agree_with_scikit_learn_when_chances_tie():
    random = np.random.default_rng(0)
    chances = random.random(500).round(1)
    labels = random.random(500) < chances
    result = score("", chances.tolist(), labels.tolist())
    assert result.auc == pytest.approx(roc_auc_score(labels, chances))
    assert result.accuracy == accuracy_score(labels, chances > 0.5)
