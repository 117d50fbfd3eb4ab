"""The HTTP routes. They read only the shared status and, for a prediction, the request."""

import asyncio
import codecs
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from streamdp import codec
from streamdp.clock import Clock
from streamdp.formats.arrays import TooManyRecords, split_array
from streamdp.http.connections import SMALL_BODY_BYTES, connection_of
from streamdp.http.metrics import DaemonCollector
from streamdp.http.responses import error_response, json_response
from streamdp.http.status import DaemonStatus, Publication
from streamdp.statement.facts import make_statement

LIVENESS_SECONDS = 60
MAX_RECORDS_IN_BODY = 10_000
MAX_ANSWER_BYTES = 32 << 20
SMALL_ANSWER_BYTES = 64 << 10  # a request that might get more needs a slot, as a large body does

_NO_MODEL = "no model has been published yet"
# These are scored off the event loop, so that they hold up no probe: large requests, and the first
# that meet a new model.
_LARGE_THREAD, _FIRST_THREAD = ThreadPoolExecutor(1, "large"), ThreadPoolExecutor(1, "first")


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

    rendering: asyncio.Task[bytes] | None = None

    async def render() -> bytes:
        nonlocal rendering
        rendering = None
        return generate_latest(registry)

    async def metrics(request: web.Request) -> web.Response:
        """Scrapes that come together share one page, so that none waits for hundreds of others."""
        nonlocal rendering
        rendering = rendering or asyncio.create_task(render())
        page = await asyncio.shield(rendering)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def live(request: web.Request) -> web.Response:
        if clock.monotonic() - alive_at() > LIVENESS_SECONDS:
            return error_response(503, f"the loop has not turned for {LIVENESS_SECONDS} seconds")
        return json_response({"live": True})

    return [web.get("/metrics", metrics), web.get("/livez", live)]


def model_routes(
    newest: Callable[[], Publication | None], on_predict: Callable[[], None] = lambda: None
) -> list[web.RouteDef]:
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

    def is_prepared() -> bool:
        return (publication := newest()) is None or publication.has_answerer

    async def score(request: web.Request) -> web.Response:
        body = await request.read()
        on_predict()
        if len(body) <= SMALL_BODY_BYTES:
            try:
                if is_prepared():
                    return _score(newest, body, small=True)
                job = _FIRST_THREAD.submit(_score, newest, body, small=True)
                return await asyncio.wrap_future(job)
            except TooManyRecords:
                pass  # its answer makes it a large request
        await connection_of(request).take_slot()
        try:
            return await asyncio.wrap_future(
                _LARGE_THREAD.submit(_score, newest, body, small=False)
            )
        except TooManyRecords:
            return error_response(413, f"send at most {MAX_RECORDS_IN_BODY:,} records at a time")

    return [web.get("/readyz", ready), web.get("/v1/model", model), web.post("/v1/predict", score)]


def model_summary(publication: Publication | None) -> dict[str, object]:
    model = publication and publication.model
    return {key: getattr(model, key, None) for key in ("id", "step", "records")}


def _score(newest: Callable[[], Publication | None], body: bytes, *, small: bool) -> web.Response:
    """It takes the model only now, or each request that waits could keep another in memory."""
    if (publication := newest()) is None:
        return error_response(503, _NO_MODEL)
    body, answerer = body.removeprefix(codecs.BOM_UTF8).strip(), publication.answerer
    most = SMALL_ANSWER_BYTES // answerer.longest_answer if small else MAX_RECORDS_IN_BODY
    if not most:
        raise TooManyRecords
    if not body.startswith(b"["):
        (answer,) = answerer.of_json([body])
        return json_response(answer, 400 if "error" in answer else 200)
    try:
        records = split_array(body, most)
    except ValueError:
        return error_response(400, "send one JSON object, or an array of them")
    text = bytearray(b"[")
    for some in answerer.slices(records):
        text += b"," * (len(text) > 1) + codec.encode(answerer.of_json(some))[1:-1]
        if len(text) > MAX_ANSWER_BYTES:
            limit = f"the limit of {MAX_ANSWER_BYTES:,} bytes"
            return error_response(413, f"the answer is over {limit}; send fewer records at a time")
    text += b"]\n"
    return web.Response(body=text, content_type="application/json")
