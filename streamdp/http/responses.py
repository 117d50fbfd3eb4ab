"""JSON responses, and the middleware that turns every error into one."""

import logging
import traceback

from aiohttp import web
from aiohttp.typedefs import Handler

from streamdp import codec
from streamdp.errors import describe_unforeseen, lacks_memory

log = logging.getLogger(__name__)

RETRY_SOON = {"Retry-After": "1"}


def json_response(value: object, status: int = 200, **headers: str) -> web.Response:
    body = codec.encode(value) + b"\n"
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def error_response(status: int, reason: str, **headers: str) -> web.Response:
    return json_response({"error": reason}, status, **headers)


def too_large(request: web.Request) -> web.Response:
    return error_response(413, f"the body is over the limit of {request.client_max_size:,} bytes")


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        paths = ", ".join(resource.canonical for resource in request.app.router.resources())
        return error_response(404, f"no such route; try {paths}")
    except web.HTTPMethodNotAllowed as error:
        allowed = error.headers["Allow"]
        return error_response(405, f"use {allowed.replace(',', ' or ')}", Allow=allowed)
    except web.HTTPRequestEntityTooLarge:
        return too_large(request)
    except Exception as error:
        # The frames hold the body, in a cycle that would last until the next garbage collection.
        traceback.clear_frames(error.__traceback__)
        if error is request.content.exception():
            return error_response(400, "the body did not arrive whole")
        log_failure(error)
        if lacks_memory(error):
            return error_response(503, "out of memory; send fewer records at a time", **RETRY_SOON)
        return error_response(500, "a bug in streamdp; its log tells where")


def log_failure(error: BaseException | None) -> None:
    """An OSError is left out: it comes from a client's connection, and is no bug."""
    if error is not None and not isinstance(error, OSError):
        log.error("%s", describe_unforeseen(error))
