"""The catalogue of Prometheus metrics. Each is independent of record content, or noised."""

from collections.abc import Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from streamdp.http.status import DaemonStatus
from streamdp.schema.document import Document
from streamdp.schema.quality import Estimate, Quality
from streamdp.sources.base import Health

PHASES = ("starting", "discovering", "learning", "paused")
LIFETIME_METRICS = {
    "period_seconds": "The length of a period.",
    "periods": "Periods in which records were read.",
    "lifetime_epsilon": "The epsilon of all periods so far.",
    "lifetime_delta": "The delta of all periods so far.",
    "lifetime_epsilon_limit": "Learning stops before the lifetime epsilon passes this.",
}
# For each estimate in the model document: its metric's name, and its help text.
ESTIMATES = {
    "accuracy": ("accuracy_ratio", "share of usable records predicted rightly before learning"),
    "log_loss": ("log_loss", "mean log loss in nats, capped for each record"),
    "rejected": ("rejected_ratio", "share of records that were rejected"),
    "clipped": ("clipped_ratio", "share of usable records whose gradient reached the clip"),
    "unknown_fields": ("unknown_fields_ratio", "share of usable records with an unknown field"),
}
# The same, for the estimates that come from the histogram of scores.
SCORE_ESTIMATES = {
    "auc": ("auc", "chance that a positive record scores higher than a negative one"),
    "positive_ratio": ("positive_ratio", "share of usable records that are positive"),
    "predicted_ratio": ("predicted_ratio", "mean probability of the positive class"),
    "gain": ("accuracy_gain_ratio", "accuracy, less that of guessing the commonest class"),
}


def gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"streamdp_{name}", text, value)


def counter(name: str, text: str, value: float) -> Metric:
    return CounterMetricFamily(f"streamdp_{name}", text, value)


def gauge_by(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    """A gauge with one series for each value of `label`."""
    family = GaugeMetricFamily(f"streamdp_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def source_metrics(health: Health) -> Iterator[Metric]:
    yield gauge("source_up", "1 while the source can be read.", health.up)
    yield gauge_by("source_lag_records", "Records not yet read.", "stream", dict(health.lag))
    yield counter("skipped_records", "Offsets passed over unread.", health.skipped)


class DaemonCollector(Collector):
    def __init__(self, status: DaemonStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status, phase = self._status, self._status.phase
        seed = status.spec.settings.privacy.seed
        yield gauge("private", "0 if a seed makes the noise repeatable.", seed is None)
        phases = {each: each == phase for each in PHASES}
        yield gauge_by("phase", "1 for the current phase.", "phase", phases)
        yield from source_metrics(status.health)
        yield gauge("waiting_records", "Records that wait to be used.", status.waiting())
        failing = status.model_topic_outage() is not None
        yield gauge("model_topic_failing", "1 while models cannot reach their topic.", failing)
        yield SummaryMetricFamily(
            "streamdp_publish_duration_seconds",
            "Time spent committing and publishing models.",
            status.publications,
            status.publishing_seconds,
        )
        if publication := status.publication:
            text = "When the published model last changed, in Unix time."
            yield gauge("last_update_timestamp_seconds", text, publication.updated_at)
            yield from _model_metrics(publication.model)


def _model_metrics(document: Document) -> Iterator[Metric]:
    yield counter("records", "Slots used, rejected records included.", document.records)
    yield counter("updates", "The step of the published model.", document.step)
    yield counter("lost_records", "Offsets that workers claimed and never sent.", document.lost)
    text = "Records at which a live stream's next batch is due."
    yield gauge("batch_size_records", text, document.training.batch_size)
    privacy = document.privacy  # the settings may be stricter than what earlier records had
    scope = "one period" if privacy.period_seconds else "all that is published"
    for name, stated, now in (
        ("epsilon", privacy.epsilon, privacy.epsilon_now),
        ("delta", privacy.delta, privacy.delta_now),
    ):
        yield gauge(f"privacy_{name}", f"The fixed {name} of {scope}.", stated)
        yield gauge(f"privacy_{name}_now", f"The {name} that new records get.", now or stated)
    for key, text in LIFETIME_METRICS.items():
        if (value := getattr(privacy, key)) is not None:
            yield gauge(f"privacy_{key}", text, value)
    if document.quality is not None:
        yield from _quality_metrics(document.quality)


def _quality_metrics(quality: Quality) -> Iterator[Metric]:
    yield gauge("quality_window_records", "Records behind the noised metrics.", quality.records)
    noise = {}
    named = {ESTIMATES[key]: each for key, each in quality.estimates.items() if key in ESTIMATES}
    named |= {name: e for key, name in SCORE_ESTIMATES.items() if (e := getattr(quality, key))}
    for (name, text), estimate in named.items():
        noise[name] = estimate.std
        yield gauge(name, f"Noised, over recent records: {text}.", estimate.value)
    if deviation := quality.field_deviation:
        noise["field_deviation_ratio"] = max(estimate.std for estimate in deviation.values())
        text = "Noised, over recent records: how far a number lies from its centre, from 0 to 1."
        values = {name: estimate.value for name, estimate in deviation.items()}
        yield gauge_by("field_deviation_ratio", text, "field", values)
    yield gauge_by("noise_stddev", "Standard deviation of a metric's noise.", "metric", noise)
    if quality.scored_records:
        yield gauge("scored_window_records", "Records behind the AUC.", quality.scored_records)
        yield from _threshold_metrics(quality)


def _threshold_metrics(quality: Quality) -> Iterator[Metric]:
    points = quality.thresholds
    curves: dict[tuple[str, str], dict[float, Estimate]] = {
        ("recall_ratio", "share of positive records that reach the threshold"): {
            point.threshold: point.recall for point in points
        },
        ("false_positive_ratio", "share of negative records that reach the threshold"): {
            point.threshold: point.false_positive_ratio for point in points
        },
        ("precision_ratio", "share of positives among the records that reach the threshold"): {
            point.threshold: point.precision for point in points if point.precision
        },
        ("calibration_ratio", "share of positives from this threshold up to the next"): {
            each.low: each.observed for each in quality.calibration
        },
    }
    text = "Standard deviation of a metric's noise, at one threshold."
    noise = GaugeMetricFamily(
        "streamdp_threshold_noise_stddev", text, labels=["metric", "threshold"]
    )
    for (name, text), curve in curves.items():
        values = {f"{threshold:g}": estimate.value for threshold, estimate in curve.items()}
        yield gauge_by(name, f"Noised, over recent records: {text}.", "threshold", values)
        for threshold, estimate in curve.items():
            noise.add_metric([name, f"{threshold:g}"], estimate.std)
    yield noise
