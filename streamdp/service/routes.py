"""What each HTTP route answers. Each uses the status alone, and a prediction its request too."""

from collections.abc import Callable
from functools import partial

import msgspec
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from streamdp import codec
from streamdp.formats.jsonl import JsonDecoder
from streamdp.service.http import Request, Response, Routes, refusal
from streamdp.service.metrics import DaemonCollector
from streamdp.service.statement import make_statement
from streamdp.service.status import DaemonStatus, Publication

STALLED_SECONDS = 60
MAX_RECORDS_IN_BODY = 10_000


def daemon_routes(status: DaemonStatus) -> Routes:
    def with_model(route: Callable[[Publication, Request], Response], request: Request) -> Response:
        if status.publication is None:
            return refusal(503, "no model has been published yet")
        return route(status.publication, request)

    def privacy(publication: Publication, request: Request) -> Response:
        return _json(make_statement(status.spec, publication.model))

    return {
        **monitoring_routes(
            DaemonCollector(status), lambda: status.clock.monotonic() - status.alive_at
        ),
        ("GET", "/readyz"): partial(with_model, lambda *_: _json({"ready": True})),
        ("GET", "/v1/model"): partial(with_model, _model),
        ("GET", "/v1/privacy"): partial(with_model, privacy),
        ("GET", "/v1/status"): lambda _: _status(status),
        ("POST", "/v1/predict"): partial(with_model, _predict),
    }


def monitoring_routes(collector: Collector, idle_seconds: Callable[[], float]) -> Routes:
    registry = CollectorRegistry()
    registry.register(collector)

    def metrics(request: Request) -> Response:
        return Response(200, generate_latest(registry), CONTENT_TYPE_PLAIN_0_0_4)

    def live(request: Request) -> Response:
        if idle_seconds() > STALLED_SECONDS:
            return refusal(503, f"the loop has not turned for {STALLED_SECONDS} seconds")
        return _json({"live": True})

    return {("GET", "/metrics"): metrics, ("GET", "/livez"): live}


def _json(value: object, status: int = 200) -> Response:
    return Response(status, codec.encode(value) + b"\n")


def _model(publication: Publication, request: Request) -> Response:
    headers = {"ETag": publication.etag, "Cache-Control": "no-cache"}
    known = request.headers.get("If-None-Match", "")
    if publication.etag in known or known == "*":
        return Response(304, b"", headers=headers)
    return Response(200, publication.document + b"\n", headers=headers)


def _status(status: DaemonStatus) -> Response:
    model = status.publication.model if status.publication else None
    return _json(
        {
            "phase": status.phase,
            "reason": status.reason,
            "source": {"up": status.health.up, "lag": sum(dict(status.health.lag).values())},
            "id": model and model.id,
            "step": model and model.step,
            "records": model and model.records,
        }
    )


def _predict(publication: Publication, request: Request) -> Response:
    body = request.body.removeprefix(b"\xef\xbb\xbf").strip()
    if not body.startswith(b"["):
        (answer,) = publication.predictor.answers([body], JsonDecoder())
        return _json(answer, 400 if "error" in answer else 200)
    try:
        records = codec.decode(body, list[msgspec.Raw])
    except ValueError:
        return refusal(400, "send one JSON object, or an array of them")
    if len(records) > MAX_RECORDS_IN_BODY:
        return refusal(413, f"send at most {MAX_RECORDS_IN_BODY:,} records at a time")
    return _json(publication.predictor.answers(list(map(bytes, records)), JsonDecoder()))
