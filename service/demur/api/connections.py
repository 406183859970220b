"""Limits on a connection that uvicorn lacks: on its headers, and on how long it may dawdle."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_SECONDS = 10  # to send a request's line and headers
TRANSFER_SECONDS = 150  # to finish a body, even a refused one, or to take an answer
MAX_HEAD_BYTES = 2**16


class BoundedProtocol(HttpToolsProtocol):
    """Drops a connection that passes a limit. The clock stops while the service works."""

    _timer: asyncio.TimerHandle | None = None
    _head_bytes: int | None = 0  # None within a body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._allow(HEAD_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._allow(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        before = self._head_bytes
        if before is not None:
            self._head_bytes = before + len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._allow(HEAD_SECONDS)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._allow(TRANSFER_SECONDS)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._head_bytes = 0
        if not self.cycle.response_complete:
            self._allow(None)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._timer is None:
            self._allow(TRANSFER_SECONDS)

    def shutdown(self) -> None:
        super().shutdown()
        # An idle client never acknowledges the end of TLS, and would hold up the exit for 30 s.
        if self.transport.is_closing() and not self.transport.get_write_buffer_size():
            self._allow(1)

    def _allow(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(seconds, self.transport.abort) if seconds else None
