"""`streamdp plan`: what a budget will give, worked out without any data."""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamdp.check import memory
from streamdp.durations import in_words
from streamdp.errors import SettingsError
from streamdp.privacy.plan import Plan
from streamdp.schema.encoding import Encoding
from streamdp.schema.fit import Fit, Notes
from streamdp.schema.guarantee import rounded_up
from streamdp.schema.spec import ModelSpec
from streamdp.settings import Settings
from streamdp.training import plain, sizes
from streamdp.training.discovery.kinds import with_kinds
from streamdp.training.learner import Learner

# Fitted to the runs of benchmarks/forecast.py. With a balanced label, each field takes so many
# records for each σ of a batch's noise, and so many even without noise.
RECORDS_PER_NOISE, RECORDS_WITHOUT_NOISE = 26, 20
RARITY_POWER = 0.7  # many steps lose less to a rare label than plain ones do
RAREST = 1e-9
SHOWN_PERIODS = 4, 12, 52
FOR_INDEPENDENT_NOISE = 4  # it piles up, where correlated noise cancels


def forecast(
    settings: Settings, fields: int | None, rate: float | None, positives: float | None = None
) -> dict[str, Any]:
    spec = ModelSpec(settings)
    if positives is not None and spec.rows > 1:
        raise SettingsError(f"--positives needs two classes, and there are {len(spec.classes)}")
    if positives is not None and not RAREST <= positives <= 1 - RAREST:
        raise SettingsError("--positives is a share between 0 and 1: for 0.5%, give 0.005")
    if settings.features is None and fields is None:
        raise SettingsError("give --fields N, or declare the features in --config")
    plan, fit = spec.plan, _expected_fit(spec, fields or 0, positives)
    encoding = fit.encoding
    first, smallest, largest = _batch_sizes(spec, fit)
    useful = max(_records_to_learn(spec, encoding, positives), first)
    return {
        "epsilon": plan.epsilon,
        "delta": plan.delta,
        "fields": len(encoding.names),
        "positives": positives,
        "noise_multiplier": plan.noise_multiplier,
        "plain_steps": spec.plain,
        "batch_size": first,
        "smallest_batch_size": smallest,
        "largest_batch_size": largest,
        "noise_in_mean_gradient": _batch_noise(spec, encoding) / first,
        "records_to_useful_model": useful,
        "records_per_second": rate,
        "seconds_to_useful_model": useful / rate if rate else None,
        "memory_megabytes": memory.peak_megabytes(spec, encoding, stored=True),
        "memory": memory.describe(spec, encoding, stored=True),
    } | _lifetime(plan)


def _expected_fit(spec: ModelSpec, fields: int, positives: float | None) -> Fit:
    """A model that has had its first batch. Fields that are not declared are taken for numbers."""
    learner = Learner(spec)
    learner.adopt_header([f"field {i}" for i in range(fields)])
    fit = learner.state.fit
    fit = with_kinds(spec, fit, {name: spec.new_field(name, "number") for name in fit.notes.doubts})
    shares = np.array([1] * len(spec.classes) if positives is None else [1 - positives, positives])
    return replace(fit, notes=Notes(class_shares=shares / shares.sum()), precision=1.0)


def _batch_sizes(spec: ModelSpec, fit: Fit) -> tuple[int, int, int]:
    """The first, the smallest and the largest."""
    if spec.plain:
        return (plain.batch_size(spec, fit),) * 3
    first = sizes.first_batch(spec, fit.encoding)
    smallest = spec.settings.learning.batch_size or sizes.smallest_batch(spec, fit)
    return first, smallest, sizes.largest_batch(spec, fit.encoding)


def _lifetime(plan: Plan) -> dict[str, Any]:
    if plan.period_seconds is None:
        return {}
    return {
        "period_seconds": plan.period_seconds,
        "lifetime_epsilon": {str(n): plan.lifetime(n).epsilon for n in SHOWN_PERIODS},
        "most_periods": plan.most_periods,
    }


def _batch_noise(spec: ModelSpec, encoding: Encoding) -> float:
    """The σ of each value in a sum of gradients that has the whole budget, in clips."""
    spread = math.sqrt(spec.rows * encoding.size + 1) if spec.plan.pure else 1
    return 2 * spec.plan.noise_multiplier * spread


def _records_to_learn(spec: ModelSpec, encoding: Encoding, positives: float | None) -> int:
    """Estimate the records that take the AUC nine tenths of the way from 0.5 to its best."""
    rarity = 1.0 if positives is None else 1 / (4 * positives * (1 - positives))
    if not spec.plain:
        rarity **= RARITY_POWER
    each = math.hypot(RECORDS_PER_NOISE * _batch_noise(spec, encoding), RECORDS_WITHOUT_NOISE)
    if spec.plain and spec.bands == 1:
        each *= FOR_INDEPENDENT_NOISE
    for_discovery = spec.slots_for(sizes.FIRST_BATCH) * spec.discovers
    return max(for_discovery, math.ceil(each * rarity * len(encoding.names) * math.sqrt(spec.rows)))


def as_text(facts: dict[str, Any]) -> str:
    def after(key: str) -> str:
        rate = facts["records_per_second"]
        return f"{facts[key]:,} records" + (f" ({_duration(facts[key] / rate)})" if rate else "")

    rows = {
        "Budget": f"ε = {facts['epsilon']:g}, δ = {facts['delta']:g}, {facts['fields']} fields",
        "Noise": f"{facts['noise_multiplier']:.3g} times a sum's sensitivity",
    }
    if facts["plain_steps"]:
        rows["Noise"] += f"; {facts['noise_in_mean_gradient']:.1%} of the clip in a mean gradient"
        rows["Batch size"] = f"{after('batch_size')}, for one step"
    else:
        rows["First batch"] = f"{after('batch_size')}, on a live stream"
        rows["Smallest batch"] = f"{after('smallest_batch_size')}, on a slow or a drifting one"
        rows["Largest batch"] = f"{after('largest_batch_size')}, which a file or a backlog fills"
    if seconds := facts.get("period_seconds"):
        losses = [f"{rounded_up(e)} after {n}" for n, e in facts["lifetime_epsilon"].items()]
        rows["Lifetime ε"] = f"{', '.join(losses)} periods of {in_words(seconds)}"
        if most := facts["most_periods"]:
            rows["Learning stops"] = f"after {most:,} period" + "s" * (most > 1)
    rows["First useful model"] = f"about {after('records_to_useful_model')}; weak signals take more"
    if facts["positives"] is None:
        rows["Labels"] = "taken as balanced; a rare one takes far longer, so give --positives"
    else:
        rows["Labels"] = f"{100 * facts['positives']:g}% positive"
    rows["Memory"] = facts["memory"]
    return "\n".join(f"{title:20}{text}" for title, text in rows.items())


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.3g} seconds"
