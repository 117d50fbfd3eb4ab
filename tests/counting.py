"""Settings under which a model's weights count the records that it has used."""

import numpy as np

AXES = 80  # of the fixture `exact`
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


def exact_settings(dimensions, epsilon, batch_size=10):
    features = "\n".join(f'x{i} = "raw"' for i in range(dimensions))
    return EXACT.format(epsilon=epsilon, features=features, batch_size=batch_size)


def uses(model, batch_size=10):
    """How often a record {x_i: 1, y: 1} was used, for each i, when the noise is negligible."""
    return np.array(model["weights"][0]) / (0.5e-6 / batch_size)
