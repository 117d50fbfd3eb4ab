"""Made-up applicants, whose fields can be lost."""

import numpy as np


def applicants(count, seed=0, referred=0.5):
    """`gain` is mostly 0, as on adult. `referrer` is optional, and `shoe` tells nothing."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(count):
        gain, age = rng.lognormal(8, 1) * (rng.random() < 0.15), rng.normal(40, 10)
        job, day = rng.choice(3, p=[0.7, 0.2, 0.1]), rng.integers(1, 13)
        record = {"gain": gain, "age": age, "job": "abc"[job], "shoe": rng.normal()}
        record["born"] = f"{rng.integers(1975, 2000)}-{day:02}-15"
        logit = 4 * (gain > 0) + (age - 40) / 40 + [1, -1, -2][job] - 1.5
        if rng.random() < referred:
            record["referrer"] = str(rng.choice(["web", "friend"]))
            logit += 2 * (record["referrer"] == "friend")
        found.append(record | {"y": int(rng.logistic() < logit)})
    return found


def without(record, *names):
    return {key: value for key, value in record.items() if key not in names}
