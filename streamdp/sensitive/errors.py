"""A record's error: its label less its probabilities."""

import numpy as np

from streamdp.privacy.matrix import Array, Floats, Integers


def unit_errors(logits: Floats, labels: Integers, weights: Array) -> tuple[Array, Array]:
    """Errors and curvatures, for rows of the model × records, times each record's weight.

    Each is divided by the largest norm that its error could have had. That wastes none of the
    clip, and it does not depend on the label, so it leaves the probabilities calibrated.
    """
    if len(logits) == 1:
        sureness = np.tanh(logits[0] / 2, dtype=np.float32)  # 2p − 1
        scale = weights / (1 + np.abs(sureness))
        errors = np.subtract(2 * labels - 1, sureness, dtype=np.float32)
        return (errors * scale)[None], (0.5 - 0.5 * sureness**2) * scale
    chances = np.exp(logits - logits.max(axis=0), dtype=np.float64)
    chances /= chances.sum(axis=0)
    agreement = np.einsum("ki,ki->i", chances, chances)
    scale = weights / np.sqrt(1 + agreement)
    chances[labels, np.arange(len(labels))] -= 1
    chances *= -scale
    return chances, (1 - agreement) * scale / 2
