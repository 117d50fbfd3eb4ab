"""`streamdp plan`: what a budget will give, worked out without any data."""

import math
from typing import Any

from streamdp.check import memory
from streamdp.durations import in_words
from streamdp.errors import SettingsError
from streamdp.privacy.plan import Plan
from streamdp.schema.encoding import Encoding
from streamdp.schema.guarantee import rounded_up
from streamdp.schema.spec import ModelSpec
from streamdp.settings import Settings
from streamdp.training.discovery import SURVEYED_BATCHES
from streamdp.training.learner import Learner
from streamdp.training.tuning import batch_noise, default_batch_size

# Fitted to the runs of benchmarks/forecast.py. With a balanced label, each field takes so many
# records for each σ of a batch's noise, and so many even without noise.
RECORDS_PER_NOISE, RECORDS_WITHOUT_NOISE = 26, 20
SCALING_BATCHES = 8  # until the numbers' scales are roughly known
RAREST = 1e-9
SHOWN_PERIODS = 4, 12, 52
FOR_INDEPENDENT_NOISE = 4  # it piles up, where correlated noise cancels


def forecast(
    settings: Settings, fields: int | None, rate: float | None, positives: float | None = None
) -> dict[str, Any]:
    spec = ModelSpec(settings)
    learner = Learner(spec)
    for_names = learner.snapshot().training.stage.length if settings.features is None else 0
    if settings.features is None:
        if fields is None:
            raise SettingsError("give --fields N, or declare the features in --config")
        learner.adopt_header([f"field {i}" for i in range(fields)])
    plan, encoding, training = spec.plan, learner.encoding, learner.snapshot().training

    usual = default_batch_size(spec, encoding)
    useful = max(_records_to_learn(spec, encoding, positives), 3 * training.batch_size) + for_names
    return {
        "epsilon": plan.epsilon,
        "delta": plan.delta,
        "fields": len(encoding.names),
        "positives": positives,
        "noise_multiplier": plan.noise_multiplier,
        "batch_size": training.batch_size,
        "noise_in_mean_gradient": batch_noise(spec, encoding) / training.batch_size,
        "records_for_names": for_names,
        "records_to_useful_model": useful,
        "records_to_end_of_discovery": SURVEYED_BATCHES * usual * training.stage.discovering,
        "records_per_second": rate,
        "seconds_to_useful_model": useful / rate if rate else None,
        "memory_megabytes": memory.peak_megabytes(spec, encoding, stored=True),
        "memory": memory.describe(spec, encoding, stored=True),
    } | _lifetime(plan)


def _lifetime(plan: Plan) -> dict[str, Any]:
    if plan.period_seconds is None:
        return {}
    return {
        "period_seconds": plan.period_seconds,
        "lifetime_epsilon": {str(n): plan.lifetime(n).epsilon for n in SHOWN_PERIODS},
        "most_periods": plan.most_periods,
    }


def _records_to_learn(spec: ModelSpec, encoding: Encoding, positives: float | None) -> int:
    """Estimate the records that take the AUC nine tenths of the way from 0.5 to its best."""
    if positives is not None and spec.rows > 1:
        raise SettingsError(f"--positives needs two classes, and there are {len(spec.classes)}")
    if positives is not None and not RAREST <= positives <= 1 - RAREST:
        raise SettingsError("--positives is a share between 0 and 1: for 0.5%, give 0.005")
    rarity = 1.0 if positives is None else 1 / (4 * positives * (1 - positives))
    each = math.hypot(RECORDS_PER_NOISE * batch_noise(spec, encoding), RECORDS_WITHOUT_NOISE)
    if spec.bands == 1:
        each *= FOR_INDEPENDENT_NOISE
    for_scales = (
        SCALING_BATCHES * default_batch_size(spec, encoding) * bool(encoding.names_to_scale)
    )
    return for_scales + math.ceil(each * rarity * len(encoding.names) * math.sqrt(spec.rows))


def as_text(facts: dict[str, Any]) -> str:
    def after(key: str) -> str:
        rate = facts["records_per_second"]
        return f"{facts[key]:,} records" + (f" ({_duration(facts[key] / rate)})" if rate else "")

    rows = {
        "Budget": f"ε = {facts['epsilon']:g}, δ = {facts['delta']:g}, {facts['fields']} fields",
        "Noise": f"{facts['noise_multiplier']:.3g} times a sum's sensitivity; "
        f"{facts['noise_in_mean_gradient']:.1%} of the clip in a batch's mean gradient",
        "Batch size": after("batch_size"),
    }
    if seconds := facts.get("period_seconds"):
        losses = [f"{rounded_up(e)} after {n}" for n, e in facts["lifetime_epsilon"].items()]
        rows["Lifetime ε"] = f"{', '.join(losses)} periods of {in_words(seconds)}"
        if most := facts["most_periods"]:
            rows["Learning stops"] = f"after {most:,} period" + "s" * (most > 1)
    if facts["records_for_names"]:
        rows["Field names"] = f"{after('records_for_names')}, unless a CSV header gives them"
    rows["First useful model"] = f"about {after('records_to_useful_model')}; weak signals take more"
    if facts["positives"] is None:
        rows["Labels"] = "taken as balanced; a rare one takes far longer, so give --positives"
    else:
        rows["Labels"] = f"{100 * facts['positives']:g}% positive"
    if facts["records_to_end_of_discovery"]:
        rows["Scales are final"] = f"after about {after('records_to_end_of_discovery')}"
    rows["Memory"] = facts["memory"]
    return "\n".join(f"{title:20}{text}" for title, text in rows.items())


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.3g} seconds"
