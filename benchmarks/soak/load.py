"""Throughput at capacity and far beyond it, what the record costs, and a huge request's harm."""

import asyncio
import itertools
import json
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import uvloop

from benchmarks import servers
from benchmarks.soak.wire import Pool, post
from benchmarks.speed.workload import request_of
from demur import Stay

_CONNECTIONS = 64
_TICK_SECONDS = 0.01
_HEALTH = b"GET /health/ready HTTP/1.1\r\nHost: soak\r\n\r\n"


class Overload(NamedTuple):
    peak: float  # answers a second, before and after
    offered: float  # requests a second
    answered: float
    statuses: Counter[int]
    without_retry_after: int
    megabytes: list[float]  # every tenth of the time


class Beside(NamedTuple):
    """Seconds for small requests: the median alone, and the median and worst beside huge ones."""

    alone: float
    usual: float
    worst: float
    worst_health: float


def overload(stays: Sequence[Stay], scratch: Path, seconds: float) -> Overload:
    """Send five times the peak on a clock, whatever comes back."""
    requests = [post("/predict", request_of(stay)) for stay in stays]
    statuses: Counter[int] = Counter()
    bare, megabytes = [], []

    async def flood(rate: float) -> tuple[float, float]:
        pool, endless, start, sent = (
            Pool(server.port),
            itertools.cycle(requests),
            time.monotonic(),
            0,
        )

        async def one(request: bytes) -> None:
            statuses[(reply := await pool.send(request)).status] += 1
            bare.extend([1] * (reply.status == 503 and b"retry-after" not in reply.head))

        async with asyncio.TaskGroup() as tasks:
            while (passed := time.monotonic() - start) < seconds:
                for request in itertools.islice(endless, due := int(rate * passed) - sent):
                    tasks.create_task(one(request))
                sent += due
                if passed > seconds * (len(megabytes) + 0.9) / 10:
                    megabytes.append(server.megabytes())
                await asyncio.sleep(_TICK_SECONDS)
            answered = statuses[200]
        pool.close()
        return sent / passed, answered / passed

    with servers.demur(scratch, threads=1) as server, _own_cores(server):
        _rate(server.port, requests, 2)
        before = _rate(server.port, requests, seconds / 4)
        offered, answered = uvloop.run(flood(5 * before))
        after = _rate(server.port, requests, seconds / 4)
    return Overload((before + after) / 2, offered, answered, statuses, len(bare), megabytes)


def record_cost(stays: Sequence[Stay], scratch: Path, seconds: float) -> dict[str, float]:
    """Return answers a second with each store. They take turns, so a busy host slows all alike."""
    requests = [post("/predict", request_of(stay)) for stay in stays]
    with ExitStack() as stack:
        url = stack.enter_context(servers.postgresql())[1]
        stores = {"None": "", "SQLite": scratch / "cost.db", "PostgreSQL": url}
        ports = {
            name: stack.enter_context(servers.demur(scratch, threads=1, record=store)).port
            for name, store in stores.items()
        }
        rounds = [
            {name: _rate(port, requests, seconds / 15) for name, port in ports.items()}
            for _ in range(6)
        ]
    return {name: median(rates[name] for rates in rounds[1:]) for name in stores}


def beside_huge(stays: Sequence[Stay], scratch: Path, seconds: float) -> Beside:
    """Time one small request after another, while batches of nearly 32 MiB keep coming."""
    small = post("/predict", request_of(stays[0]))
    dense = [{"hour": at / 2100, "name": "HR", "value": 60 + at % 50} for at in range(100_000)]
    huge = post("/predict/batch", json.dumps({"stays": [{"observations": dense}] * 5}))

    async def timed(request: bytes, pause: float) -> list[float]:
        pool, times, end = Pool(server.port), [], time.monotonic() + seconds / 2
        while (start := time.monotonic()) < end:
            if (status := (await pool.send(request)).status) != 200:
                raise RuntimeError(f"a request got {status}")
            times.append(time.monotonic() - start)
            await asyncio.sleep(pause)
        pool.close()
        return times

    async def run() -> Beside:
        alone = await timed(small, 0.02)
        mixed, health, _ = await asyncio.gather(
            timed(small, 0.02), timed(_HEALTH, 0.02), timed(huge, 0)
        )
        return Beside(median(alone), median(mixed), max(mixed), max(health))

    with servers.demur(scratch, threads=1) as server:
        return uvloop.run(run())


@contextmanager
def _own_cores(server: servers.Server) -> Iterator[None]:
    """Keep the sender off the server's core, as if it were on another machine."""
    cores = sorted(os.sched_getaffinity(0))
    for thread in server.family()[0].threads():
        os.sched_setaffinity(thread.id, cores[:1])
    os.sched_setaffinity(0, cores[-1:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _rate(port: int, requests: Sequence[bytes], seconds: float) -> float:
    """Answers a second, with each connection sending again as soon as it is answered."""

    async def run() -> float:
        pool, endless, start = Pool(port), itertools.cycle(requests), time.monotonic()

        async def client() -> int:
            count = 0
            while time.monotonic() < start + seconds:
                count += (await pool.send(next(endless))).status == 200
            return count

        total = sum(await asyncio.gather(*(client() for _ in range(_CONNECTIONS))))
        pool.close()
        return total / (time.monotonic() - start)

    return uvloop.run(run())
