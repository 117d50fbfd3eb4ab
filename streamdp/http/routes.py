"""What each HTTP route answers. Each uses the status alone, and a prediction its request too."""

from collections.abc import Callable
from email.utils import formatdate
from functools import partial

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from streamdp import codec
from streamdp.formats.arrays import TooManyRecords, split_array
from streamdp.http.base import Request, Response, Routes, refusal
from streamdp.http.metrics import DaemonCollector
from streamdp.http.status import DaemonStatus, Publication
from streamdp.statement.facts import make_statement

STALLED_SECONDS = 60
MAX_RECORDS_IN_BODY = 10_000

ModelRoute = Callable[[Publication, Request], Response]


def daemon_routes(status: DaemonStatus) -> Routes:
    def privacy(publication: Publication, request: Request) -> Response:
        return json_response(make_statement(status.spec, publication.model, status.clock.time()))

    return {
        **monitoring_routes(
            DaemonCollector(status), lambda: status.clock.monotonic() - status.alive_at
        ),
        **model_routes(lambda: status.publication),
        ("GET", "/v1/privacy"): partial(_with_model, lambda: status.publication, privacy),
        ("GET", "/v1/status"): lambda _: _status(status),
    }


def model_routes(newest: Callable[[], Publication | None]) -> Routes:
    return {
        ("GET", "/readyz"): partial(_with_model, newest, lambda *_: json_response({"ready": True})),
        ("GET", "/v1/model"): partial(_with_model, newest, _model),
        ("POST", "/v1/predict"): partial(_with_model, newest, _predict),
    }


def _with_model(
    newest: Callable[[], Publication | None], route: ModelRoute, request: Request
) -> Response:
    """The model is looked up once, so a request never meets two of them."""
    if (publication := newest()) is None:
        return refusal(503, "no model has been published yet")
    return route(publication, request)


def monitoring_routes(collector: Collector, idle_seconds: Callable[[], float]) -> Routes:
    registry = CollectorRegistry()
    registry.register(collector)

    def metrics(request: Request) -> Response:
        return Response(200, generate_latest(registry), CONTENT_TYPE_PLAIN_0_0_4)

    def live(request: Request) -> Response:
        if idle_seconds() > STALLED_SECONDS:
            return refusal(503, f"the loop has not turned for {STALLED_SECONDS} seconds")
        return json_response({"live": True})

    return {("GET", "/metrics"): metrics, ("GET", "/livez"): live}


def json_response(value: object, status: int = 200) -> Response:
    return Response(status, codec.encode(value) + b"\n")


def _model(publication: Publication, request: Request) -> Response:
    changed = formatdate(publication.updated_at, usegmt=True)
    headers = {"ETag": publication.etag, "Last-Modified": changed, "Cache-Control": "no-cache"}
    known = request.headers.get("If-None-Match", "")
    if publication.etag in known or known == "*":
        return Response(304, b"", headers=headers)
    return Response(200, publication.document + b"\n", headers=headers)


def _status(status: DaemonStatus) -> Response:
    model = status.publication.model if status.publication else None
    return json_response(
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
        (answer,) = publication.answerer.of_json([body])
        return json_response(answer, 400 if "error" in answer else 200)
    try:
        records = split_array(body, MAX_RECORDS_IN_BODY)
    except ValueError:
        return refusal(400, "send one JSON object, or an array of them")
    except TooManyRecords:
        return refusal(413, f"send at most {MAX_RECORDS_IN_BODY:,} records at a time")
    return json_response(publication.answerer.of_json(records))
