"""Made-up streams whose truth is known, for tests and benchmarks of what is learned."""

from datetime import UTC, datetime

import numpy as np
from scipy import optimize, special
from sklearn.metrics import roc_auc_score

from tests.harness import answers


def labelled(columns, logits, rng):
    labels = (logits > rng.logistic(size=len(logits))).astype(int)
    cells = [column.tolist() for column in (*columns.values(), labels)]
    return [dict(zip([*columns, "y"], row, strict=True)) for row in zip(*cells, strict=True)]


def words(prefix, numbers):
    return np.char.add(prefix, numbers.astype(str))


def fading(count, fields, positives, seed=0):
    """Records and their true logits. The k-th field matters 1/k as much as the first."""
    rng, weights = np.random.default_rng(seed), 1 / np.arange(1, fields + 1)
    spread = 2 * special.ndtri(np.linspace(0, 1, 10_001)[1:-1])
    offset = optimize.brentq(lambda b: special.expit(spread + b).mean() - positives, -30, 30)
    rows = rng.standard_normal((fields, count))
    logits = 2 * weights @ rows / np.linalg.norm(weights) + offset
    in_units = {f"x{i}": (row + i % 3) * 10.0 ** ((i + 2) % 5 - 1) for i, row in enumerate(rows)}
    return labelled(in_units, logits, rng), logits


def shops(count, slope, offset, seed=0, prefix="s"):
    """`x` holds all the signal, and `shop` none."""
    rng = np.random.default_rng(seed)
    x, shop = rng.standard_normal(count), words(prefix, rng.integers(200, size=count))
    return labelled({"x": x, "shop": shop}, slope * x + offset, rng)


def crossed(count, seed=0, strength=1.5):
    """`a` matters alone, `b` only with `c`, `d` only with `kind`, and `e` not at all."""
    rng = np.random.default_rng(seed)
    a, b, c, d, _ = numbers = rng.standard_normal((5, count))
    kind = rng.integers(4, size=count)
    columns = dict(zip("abcde", numbers, strict=True)) | {"kind": words("k", kind)}
    # `d` is as strong for each kind. Otherwise `a` would truly predict better for one of them.
    return labelled(columns, a + strength * (b * c + d * (-1) ** kind), rng)


def chances(model, records):
    return np.array([answer["probabilities"]["1"] for answer in answers(model, records)])


def auc(scores, records):
    return roc_auc_score([record["y"] for record in records], scores)


def auc_of(model, records):
    return auc(chances(model, records), records)


def purchases(count, seed=0, *, unit=1, device=False):
    """Records and their true logits. `amount` is in euros times `unit`, and `device` is strong."""
    rng = np.random.default_rng(seed)
    size, age, idle, hidden = rng.standard_normal((4, count))
    shop = rng.integers(6, size=count)
    columns = {"amount": (unit * np.exp(3.5 + size)).round(2), "age": 40 + 12 * age, "idle": idle}
    columns["shop"] = words("s", shop)
    logits = 1.5 * size + 0.6 * age + 0.3 * shop - 1.5
    if device:
        kinds = (hidden * 2).clip(-3, 3).round().astype(int)
        columns["device"] = words("d", kinds) if device == "category" else 900 + 50 * hidden
        logits += 1.2 * kinds if device == "category" else 2.5 * hidden
    return labelled(columns, logits, rng), logits


def tickets(count, seed=0):
    """Whole events. The hour, a word, a tag, the postcode and a missing price each tell a part."""
    rng, zips = np.random.default_rng(seed), np.random.default_rng(0).integers(1001, 9999, 12)
    vocabulary = "my", "the", "order", "card", "was", "late", "refund", "help"
    labels, records = ("vip", "app", "web", "new"), []
    for seconds, place in zip(
        rng.integers(1.6e9, 1.7e9, count), rng.integers(12, size=count), strict=True
    ):
        note = [vocabulary[i] for i in rng.integers(8, size=5).tolist()]
        tags = [labels[i] for i in rng.integers(4, size=rng.integers(1, 4)).tolist()]
        at, priced = datetime.fromtimestamp(seconds, UTC), rng.random() < 0.7
        logit = 2.5 * (
            (at.hour < 8) + ("refund" in note) + ("vip" in tags) + place % 2 - priced - 1
        )
        record = {
            "at": at.isoformat(),
            "note": " ".join(note),
            "tags": tags,
            "zip": int(zips[place]),
        }
        record |= {"price": rng.lognormal(3)} if priced else {}
        records.append(record | {"y": int(logit > rng.logistic())})
    return records


def far_tailed(count):
    """In 15% of the records, `a` is a number far beyond any that a survey looks for."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=count)
    values = np.where(rng.random(count) < 0.15, 1e200, labels + rng.standard_normal(count))
    return [{"a": a, "y": y} for a, y in zip(values.tolist(), labels.tolist(), strict=True)]
