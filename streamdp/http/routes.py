"""The HTTP routes. They read only the shared status and, for a prediction, the request."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from streamdp.clock import Clock
from streamdp.formats.arrays import TooManyRecords, split_array
from streamdp.http.connections import SMALL_BODY_BYTES
from streamdp.http.metrics import DaemonCollector
from streamdp.http.responses import error_response, json_response
from streamdp.http.status import DaemonStatus, Publication
from streamdp.statement.facts import make_statement

LIVENESS_SECONDS = 60
MAX_RECORDS_IN_BODY = 10_000

_NO_MODEL = "no model has been published yet"
# Large bodies are scored off the event loop, so that they hold up no probe.
_SCORING_THREAD = ThreadPoolExecutor(1, "http-large")


def daemon_routes(status: DaemonStatus) -> list[web.RouteDef]:
    async def privacy(request: web.Request) -> web.Response:
        if (publication := status.publication) is None:
            return error_response(503, _NO_MODEL)
        document = publication.model.with_settings(status.spec)
        return json_response(make_statement(document, status.clock.time()))

    async def summary(request: web.Request) -> web.Response:
        source = {"up": status.health.up, "lag": sum(dict(status.health.lag).values())}
        facts = {"phase": status.phase, "reason": status.reason, "source": source}
        return json_response(
            facts | {"waiting": status.waiting()} | model_summary(status.publication)
        )

    return [
        *monitoring_routes(DaemonCollector(status), status.clock, lambda: status.alive_at),
        *model_routes(lambda: status.publication),
        web.get("/v1/privacy", privacy),
        web.get("/v1/status", summary),
    ]


def monitoring_routes(
    collector: Collector, clock: Clock, alive_at: Callable[[], float]
) -> list[web.RouteDef]:
    registry = CollectorRegistry()
    registry.register(collector)

    async def metrics(request: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(registry), headers=headers)

    async def live(request: web.Request) -> web.Response:
        if clock.monotonic() - alive_at() > LIVENESS_SECONDS:
            return error_response(503, f"the loop has not turned for {LIVENESS_SECONDS} seconds")
        return json_response({"live": True})

    return [web.get("/metrics", metrics), web.get("/livez", live)]


def model_routes(
    newest: Callable[[], Publication | None], on_predict: Callable[[], None] = lambda: None
) -> list[web.RouteDef]:
    """Each route calls `newest` once, so that a request never meets two models."""

    async def ready(request: web.Request) -> web.Response:
        return json_response({"ready": True}) if newest() else error_response(503, _NO_MODEL)

    async def model(request: web.Request) -> web.Response:
        if (publication := newest()) is None:
            return error_response(503, _NO_MODEL)
        if any(tag.value in (publication.etag, "*") for tag in request.if_none_match or ()):
            response = web.Response(status=304)
        else:
            response = web.Response(body=publication.line, content_type="application/json")
        response.etag, response.last_modified = publication.etag, int(publication.updated_at)
        response.headers["Cache-Control"] = "no-cache"
        return response

    async def score(request: web.Request) -> web.Response:
        body = await request.read()
        on_predict()
        if (publication := newest()) is None:
            return error_response(503, _NO_MODEL)
        if len(body) <= SMALL_BODY_BYTES:
            return _score(publication, body)
        return await asyncio.wrap_future(_SCORING_THREAD.submit(_score, publication, body))

    return [web.get("/readyz", ready), web.get("/v1/model", model), web.post("/v1/predict", score)]


def model_summary(publication: Publication | None) -> dict[str, object]:
    model = publication and publication.model
    return {key: getattr(model, key, None) for key in ("id", "step", "records")}


def _score(publication: Publication, body: bytes) -> web.Response:
    body = body.removeprefix(b"\xef\xbb\xbf").strip()
    if not body.startswith(b"["):
        (answer,) = publication.answerer.of_json([body])
        return json_response(answer, 400 if "error" in answer else 200)
    try:
        records = split_array(body, MAX_RECORDS_IN_BODY)
    except ValueError:
        return error_response(400, "send one JSON object, or an array of them")
    except TooManyRecords:
        return error_response(413, f"send at most {MAX_RECORDS_IN_BODY:,} records at a time")
    return json_response(publication.answerer.of_json(records))
