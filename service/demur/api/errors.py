"""Every error leaves in one shape, FastAPI's, and none repeats the patient's data."""

import logging
from collections.abc import Mapping, Sequence

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.api.batcher import QueueFullError, without_message
from demur.errors import InputError, Problem, problems_of

log = logging.getLogger(__name__)

FAILED = "the service failed on this stay; its log has the details"


class RefusalError(Exception):
    """A request is turned away before its content is looked at."""

    def __init__(self, status: int, kind: str, message: str, *loc: str) -> None:
        self.status = status
        self.problem = Problem(loc=list(loc), msg=message, type=kind)


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def bad_body(_: Request, error: InputError) -> Response:
        return _response(422, [{**one, "loc": ["body", *one["loc"]]} for one in error.problems])

    @app.exception_handler(RequestValidationError)
    async def bad_query(_: Request, error: RequestValidationError) -> Response:
        return _response(422, problems_of(error.errors()))

    @app.exception_handler(RefusalError)
    async def refused(_: Request, error: RefusalError) -> Response:
        return _response(error.status, [error.problem])

    @app.exception_handler(QueueFullError)
    async def overloaded(*_: object) -> Response:
        return _plain(503, "queue_full", "the queue is full: try again", {"Retry-After": "1"})

    @app.exception_handler(HTTPException)
    async def not_routed(_: Request, error: HTTPException) -> Response:
        return _plain(error.status_code, "http_error", error.detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(*_: object) -> Response:
        return _plain(400, "incomplete_body", "the connection closed before the body ended")

    app.add_middleware(_LastResort)


def failure() -> Response:
    """The answer to a fault of the service's own."""
    return _plain(500, "internal_error", FAILED)


class _LastResort:
    """Catches what the server would otherwise log with its message, which might quote the input."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.app(scope, receive, send)
        except Exception as error:
            if scope["type"] != "http":
                raise
            log.error("a request failed with %s", without_message(error))
            await failure()(scope, receive, send)


def _plain(
    status: int, kind: str, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    return _response(status, [Problem(loc=[], msg=message, type=kind)], headers)


def _response(
    status: int, problems: Sequence[Problem], headers: Mapping[str, str] | None = None
) -> Response:
    return JSONResponse({"detail": problems}, status, headers)
