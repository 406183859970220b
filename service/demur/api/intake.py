"""Taking in a request's body, within limits of size, time and load."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass

from fastapi import Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.api.errors import RefusalError

MAX_BODY_BYTES = 32 * 2**20
MAX_BYTES_IN_FLIGHT = 256 * 2**20  # in one worker
GRACE_SECONDS, MIN_BYTES_A_SECOND = 10, 2**18
TOO_MANY = "too many requests are waiting: try again"
_LARGE_BYTES, _KEPT_FOR_SMALL = 2**20, 64 * 2**20


@dataclass
class Load:
    """The requests that one worker has taken in and not yet answered."""

    most: int
    requests: int = 0
    full: bool = False

    def add(self, change: int) -> None:
        """Once full, stay so until whole bursts fit: what gets in and does not fit costs most."""
        self.requests += change
        self.full = self.requests > self.most * 3 // 4 if self.full else self.requests >= self.most


class Intake:
    """Middleware that puts the `body` of a POST in its state.

    It turns a request away before parsing it, so that a refusal costs little of an overloaded
    worker's time. A slow sender holds only the bytes that it has sent, and no place.
    """

    def __init__(self, app: ASGIApp, load: Load) -> None:
        self.app, self.load = app, load
        self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            await self.app(scope, receive, send)
            return
        self._check_load()
        _check_size(int(Headers(scope=scope).get("content-length", 0)))
        body = scope["state"]["body"] = await self._receive(receive)
        self._check_load()
        self.load.add(1)
        self._bytes += len(body)
        try:
            await self.app(scope, receive, send)
        finally:
            self.load.add(-1)
            self._bytes -= len(body)
            del scope["state"]["body"]  # an idle connection keeps its last scope

    def _check_load(self) -> None:
        if self.load.full:
            raise RefusalError(503, "overloaded", TOO_MANY)

    async def _receive(self, receive: Receive) -> bytes:
        body, start = bytearray(), asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(GRACE_SECONDS) as deadline:
                while (message := await receive())["type"] == "http.request":
                    body += message["body"]
                    self._bytes += len(message["body"])
                    _check_size(len(body))
                    kept = _KEPT_FOR_SMALL * (len(body) > _LARGE_BYTES)
                    if self._bytes + kept > MAX_BYTES_IN_FLIGHT:
                        raise RefusalError(503, "overloaded", "too much is being sent: try again")
                    if not message.get("more_body"):
                        return bytes(body)
                    deadline.reschedule(start + GRACE_SECONDS + len(body) / MIN_BYTES_A_SECOND)
        except TimeoutError:
            raise RefusalError(408, "too_slow", "the body came too slowly", "body") from None
        finally:
            self._bytes -= len(body)
        raise RefusalError(400, "incomplete_body", "the connection closed before the body ended")


def media_type(request: Request, known: Collection[str] | None) -> str:
    """Return the body's media type, which must be among `known` unless that is None."""
    media = request.headers.get("content-type", "application/json").partition(";")[0]
    media = media.strip().lower()
    if known is not None and media not in known:
        message = f"send the header Content-Type: {' or '.join(known)}"
        raise RefusalError(415, "media_type", message, "header", "content-type")
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        message = "send the body uncompressed"
        raise RefusalError(415, "media_type", message, "header", "content-encoding")
    return media


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        message = f"a body may have at most {MAX_BODY_BYTES >> 20} MiB"
        raise RefusalError(413, "too_large", message, "body")
