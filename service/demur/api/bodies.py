"""From a request's body to jobs for the predictor."""

import asyncio
from collections.abc import Callable, Collection
from typing import TypeVar

from fastapi import Request

from demur.api.errors import RefusalError
from demur.api.schemas import MAX_BATCH, Options
from demur.errors import InputError
from demur.risk.predictor import Job, Predictor
from demur.stays.files import MAX_BYTES, Failure, parse_entry, parse_record
from demur.stays.request import parse_json, read_request
from demur.stays.table import decode

JSON, CSV = "application/json", "text/csv"
_SMALL_BYTES = 2**16  # read in a few milliseconds, so quicker on the event loop than off it

Result = TypeVar("Result")


async def read_job(request: Request, predictor: Predictor, options: Options) -> Job:
    media = _media_type(request, (JSON, CSV))

    def parse(text: str) -> Job:
        stay = parse_record(text) if media == CSV else read_request(text)
        return predictor.prepare(stay, options.hours, options.include)

    return await _read(request, parse)


async def read_jobs(
    request: Request, predictor: Predictor, options: Options
) -> list[Job | Failure]:
    _media_type(request, (JSON,))

    def parse(text: str) -> list[Job | Failure]:
        return [
            stay
            if isinstance(stay, Failure)
            else predictor.prepare(stay, options.hours, options.include)
            for stay in map(parse_entry, _entries(parse_json(text)))
        ]

    return await _read(request, parse)


def _entries(document: object) -> list[object]:
    if not isinstance(document, dict) or not isinstance(entries := document.get("stays"), list):
        raise InputError('a batch must have the form {"stays": [...]}', "stays", kind="list_type")
    if len(document) > 1:
        raise InputError("a batch has no field but `stays`", kind="extra_forbidden")
    if len(entries) > MAX_BATCH:
        raise InputError(f"a batch may have at most {MAX_BATCH} stays", "stays", kind="too_long")
    return entries


def _media_type(request: Request, known: Collection[str]) -> str:
    media = request.headers.get("content-type", JSON).partition(";")[0].strip().lower()
    if media not in known:
        message = f"send the header Content-Type: {' or '.join(known)}"
        raise RefusalError(415, "media_type", message, "header", "content-type")
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        message = "send the body uncompressed"
        raise RefusalError(415, "media_type", message, "header", "content-encoding")
    return media


async def _read(request: Request, parse: Callable[[str], Result]) -> Result:
    """Receive the body, giving up as soon as it is too large, and parse it."""
    body, announced = bytearray(), int(request.headers.get("content-length", 0))
    if announced <= MAX_BYTES:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BYTES:
                break
    if max(announced, len(body)) > MAX_BYTES:
        message = f"a body may have at most {MAX_BYTES // 2**20} MiB"
        raise RefusalError(413, "too_large", message, "body")
    if len(body) <= _SMALL_BYTES:
        return parse(decode(body))
    return await asyncio.to_thread(lambda: parse(decode(body)))
