"""A bare HTTP client. httpx would use more of two shared cores than the service does."""

import asyncio
import re
from typing import NamedTuple

_LENGTH = re.compile(rb"content-length: *([0-9]+)")


class Reply(NamedTuple):
    status: int  # 0 if the connection failed
    head: bytes = b""  # in lower case
    body: bytes = b""


def post(path: str, body: bytes | str, media: str = "application/json", key: str = "") -> bytes:
    data = body.encode() if isinstance(body, str) else body
    head = f"POST {path} HTTP/1.1\r\nHost: soak\r\nContent-Type: {media}\r\n"
    head += f"Authorization: Bearer {key}\r\n" * bool(key)
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


class Pool:
    """Kept-open connections to a port on loopback, as many as are wanted at once."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter, float]] = []

    async def send(self, request: bytes) -> Reply:
        clock = asyncio.get_running_loop().time
        if self._idle and self._idle[-1][2] < clock() - 2:  # before the server closes them
            self.close()
        writer = None
        try:
            opened = self._idle.pop() if self._idle else await self._open()
            reader, writer = opened[:2]
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            body = await reader.readexactly(int(_LENGTH.search(head)[1]))
        except (OSError, asyncio.IncompleteReadError):
            head = body = b""
        if head and b"connection: close" not in head:
            self._idle.append((reader, writer, clock()))
        elif writer:
            writer.close()
        return Reply(int(head[9:12] or 0), head, body)

    async def abandon(self, request: bytes) -> None:
        """Send a request, or part of one, and hang up."""
        _, writer = await self._open()
        writer.write(request)
        writer.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await asyncio.open_connection("127.0.0.1", self._port)
