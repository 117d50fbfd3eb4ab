"""A scorer's HTTP routes and metrics. It counts no errors or classes: they tell about records."""

from collections.abc import Iterator

from aiohttp import web
from prometheus_client import Metric
from prometheus_client.core import InfoMetricFamily
from prometheus_client.registry import Collector

from streamdp.http.metrics import counter, gauge, gauge_by
from streamdp.http.responses import json_response
from streamdp.http.routes import model_routes, model_summary, monitoring_routes
from streamdp.serving.status import ScorerStatus


class ScorerCollector(Collector):
    def __init__(self, status: ScorerStatus) -> None:
        self._status = status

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
        if topic := status.topic:
            yield gauge("scorer_topic_up", "1 while the topic can be scored.", topic.up)
            lag = dict(topic.lag)
            yield gauge_by("scorer_lag_records", "Records not yet scored.", "stream", lag)
            yield counter("scorer_outputs", "Outputs written, errors included.", status.outputs)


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
