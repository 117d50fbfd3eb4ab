"""A scorer's HTTP routes and metrics. Those from its tally are exact, and not private."""

from collections.abc import Iterator, Mapping

from aiohttp import web
from prometheus_client import Metric
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
)
from prometheus_client.registry import Collector

from streamdp.http.metrics import counter, gauge, gauge_by
from streamdp.http.responses import json_response
from streamdp.http.routes import model_routes, model_summary, monitoring_routes
from streamdp.schema.scores import THRESHOLDS
from streamdp.scoring.tally import Counts, Fault
from streamdp.serving.status import ScorerStatus

# The tally is shown again only after so many more records, so that two scrapes single out no score.
LEAST_RECORDS = 10


class ScorerCollector(Collector):
    def __init__(self, status: ScorerStatus) -> None:
        self._status, self._shown = status, Counts()

    def collect(self) -> Iterator[Metric]:
        status, publication = self._status, self._status.publication
        text = "1 while the model in use is the one that its source holds."
        yield gauge("model_source_up", text, bool(publication and not status.source_error))
        yield counter("scorer_models", "Models taken up.", status.models)
        yield counter("scorer_bad_models", "Models that could not be used.", status.bad_models)
        yield counter("scorer_requests", "Requests to /v1/predict.", status.requests)
        if publication:
            model, age = publication.model, max(0.0, status.clock.time() - publication.updated_at)
            yield gauge("model_age_seconds", "Time since the model in use was published.", age)
            yield gauge("model_step", "The step of the model in use.", model.step)
            yield InfoMetricFamily("streamdp_model", "The model in use.", {"id": model.id})
            if (counts := status.tally.counts()).records >= self._shown.records + LEAST_RECORDS:
                self._shown = counts
            yield from _tally_metrics(self._shown, publication.answerer.watch.usual)
        if topic := status.topic:
            yield gauge("scorer_topic_up", "1 while the topic can be scored.", topic.up)
            lag = dict(topic.lag)
            yield gauge_by("scorer_lag_records", "Records not yet scored.", "stream", lag)
            yield counter("scorer_outputs", "Outputs written, errors included.", status.outputs)


def _tally_metrics(tally: Counts, usual: Mapping[Fault, float]) -> Iterator[Metric]:
    edges = [*(f"{threshold:g}" for threshold in THRESHOLDS), "+Inf"]
    yield HistogramMetricFamily(
        "streamdp_scorer_score",
        "Not private: the positive class's probability or, with more classes, the largest.",
        buckets=list(zip(edges, tally.scores.cumsum().tolist(), strict=True)),
        sum_value=tally.score_sum,
    )
    text = "Not private: scored records in which a field was missing, or its value unfamiliar."
    faults = CounterMetricFamily("streamdp_scorer_field_faults", text, labels=["field", "fault"])
    text = "The share of the model's own records that had this fault."
    shares = GaugeMetricFamily("streamdp_scorer_usual_fault_ratio", text, labels=["field", "fault"])
    for fault, share in usual.items():
        faults.add_metric(fault, tally.faults[fault])
        shares.add_metric(fault, share)
    yield from (faults, shares)


def scorer_routes(status: ScorerStatus) -> list[web.RouteDef]:
    def count_request() -> None:
        status.requests += 1

    async def summary(request: web.Request) -> web.Response:
        publication, topic = status.publication, status.topic
        facts = {
            "phase": "serving" if publication else "starting",
            "reason": status.source_error or (topic and (topic.reason or topic.waiting)),
            "source": {"up": bool(publication and not status.source_error)},
            "topic": topic and {"up": topic.up, "lag": sum(topic.lag.values())},
        }
        return json_response(facts | model_summary(publication))

    return [
        *monitoring_routes(ScorerCollector(status), status.clock, lambda: status.alive_at),
        *model_routes(lambda: status.publication, on_predict=count_request),
        web.get("/v1/status", summary),
    ]
