"""What uvicorn's connections lack: limits on headers and dawdling, and a cheap way to say 503."""

import asyncio
import json
import math

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from demur.api.intake import TOO_MANY

HEAD_SECONDS = 10  # to send a request's line and headers
TRANSFER_SECONDS = 150  # to finish a body, even a refused one, or to take an answer
MAX_HEAD_BYTES = 2**16

_BODY = json.dumps({"detail": [{"loc": [], "msg": TOO_MANY, "type": "overloaded"}]})
_REFUSAL = (
    "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-type: application/json\r\n"
    f"content-length: {len(_BODY)}\r\n{{}}\r\n{_BODY}"
)
_KEEPING, _CLOSING = (_REFUSAL.replace("{}", one).encode() for one in ("", "connection: close\r\n"))
_TICK = 0.2  # seconds between refusals
_NEEDS_THE_APP = {b"origin", b"expect"}


class BoundedProtocol(HttpToolsProtocol):
    """Drops a connection that passes a limit. The clock stops while the service works.

    Refusals by the app would take most of the time at five times the capacity. So a full worker
    refuses `/predict` here, with fixed bytes, and before it looks at a key.
    """

    _timer: asyncio.TimerHandle | None = None
    _limit = math.inf  # on the loop's clock
    _reading_limit = math.inf  # for a client that has stopped taking an answer
    _since_body = 0  # bytes of headers or trailers
    _shedding = _keep_alive = False
    _refusal: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._allow(HEAD_SECONDS)
        self._check()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._since_body += len(data)
        super().data_received(data)
        if self._since_body > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reading_limit = self.loop.time() + TRANSFER_SECONDS

    def resume_writing(self) -> None:
        super().resume_writing()
        self._reading_limit = math.inf

    def on_message_begin(self) -> None:
        if self._refusal:  # a request that follows without waiting must not overtake it
            self._refuse()
        super().on_message_begin()
        self._allow(HEAD_SECONDS)

    def on_headers_complete(self) -> None:
        self._since_body = 0
        if len(self.url) + sum(len(value) for _, value in self.headers) > MAX_HEAD_BYTES:
            raise ValueError("the headers are too large")  # which the parser turns into a 400
        self._allow(TRANSFER_SECONDS)
        self._shedding = self._may_shed() and self.app_state["sheds"]()
        if not self._shedding:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._since_body = 0
        if not self._shedding:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._since_body = 0
        if self._shedding:
            self._keep_alive = self.parser.should_keep_alive()
            # Clients that retry at once are slowed by this, and refusals leave together.
            self._refusal = self.loop.call_later(_TICK - self.loop.time() % _TICK, self._refuse)
            return
        super().on_message_complete()
        if not self.cycle.response_complete:
            self._allow(math.inf)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._limit == math.inf and (self.cycle is None or self.cycle.response_complete):
            self._allow(TRANSFER_SECONDS)

    def shutdown(self) -> None:
        if self._refusal:
            self._refuse()
        super().shutdown()
        # An idle client never acknowledges the end of TLS, and would hold up the exit for 30 s.
        if self.transport.is_closing() and not self.transport.get_write_buffer_size():
            self.loop.call_later(1, self.transport.abort)

    def _may_shed(self) -> bool:
        """Is the fixed refusal all that this request needs, and its turn to be answered?"""
        return (
            self.url.partition(b"?")[0] == b"/predict"
            and self.parser.get_method() == b"POST"
            and (self.cycle is None or self.cycle.response_complete)
            and not self.flow.write_paused
            and _NEEDS_THE_APP.isdisjoint(name for name, _ in self.headers)
        )

    def _refuse(self) -> None:
        assert self._refusal
        self._refusal.cancel()
        self._refusal = None
        if self.transport.is_closing():
            return
        keep = self._keep_alive and not self.server_state.lame_duck
        self.transport.write(_KEEPING if keep else _CLOSING)
        self._allow(HEAD_SECONDS)
        if not keep:
            self.transport.close()

    def _allow(self, seconds: float) -> None:
        self._limit = self.loop.time() + seconds

    def _check(self) -> None:
        """Look at the limit now and then, which costs less than a timer for each change of it."""
        if (left := min(self._limit, self._reading_limit) - self.loop.time()) <= 0:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(min(left, HEAD_SECONDS), self._check)
