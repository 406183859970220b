"""Good and bad requests together, each good one checked against the library's own answer."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

import demur
from benchmarks import exports, servers
from benchmarks.soak.wire import Pool, Reply, post
from benchmarks.speed.workload import request_of

_KEY, _ID = (
    "the-soak-tests-own-key",
    b"@@@@@@@@",
)  # each request puts its own number in its stay's id
_CONNECTIONS = 32


class Case(NamedTuple):
    request: bytes
    status: int | None  # None where the client hangs up
    risk: float | None = None


class Mixed(NamedTuple):
    statuses: Counter[int]
    abandoned: int
    wrong: int  # answers with an unexpected status, another's id, or another probability
    megabytes: list[float]  # after each tenth of the requests


def mixed(stays: Sequence[demur.Stay], scratch: Path, count: int) -> Mixed:
    predictor = demur.load(device="cpu")
    cases, weights = zip(*(one for stay in stays for one in _cases(stay, predictor)), strict=True)
    plan = iter(enumerate(random.Random(0).choices(cases, weights, k=count), 1))
    statuses: Counter[int] = Counter()
    others: Counter[str] = Counter()
    megabytes = []

    async def client(pool: Pool) -> None:
        for place, case in plan:
            if place % (count // 10) == 0:
                megabytes.append(server.megabytes())
            request = case.request.replace(_ID, name := b"%08d" % place)
            if case.status is None:
                await pool.abandon(request)
                others["abandoned"] += 1
            else:
                statuses[(reply := await pool.send(request)).status] += 1
                if not _is_right(reply, case, name.decode()):
                    others["wrong"] += 1
                    print(f"Wrong: {reply.status} for {request.splitlines()[0]}", flush=True)

    async def run() -> None:
        pool = Pool(server.port)
        await asyncio.gather(*(client(pool) for _ in range(_CONNECTIONS)))
        pool.close()

    (scratch / "site.toml").write_text(exports.SITE)
    settings = {"record": scratch / "mixed.db", "site": scratch / "site.toml"}
    with servers.demur(scratch, workers=2, api_keys=f"soak:{_KEY}", **settings) as server:
        uvloop.run(run())
    return Mixed(statuses, others["abandoned"], others["wrong"], megabytes)


def _cases(stay: demur.Stay, predictor: demur.Predictor) -> Iterator[tuple[Case, float]]:
    """Yield the requests that are made of one stay, each with its share in percent."""
    stay = replace(stay, id=_ID.decode())
    text, table = request_of(stay), exports.as_csv(exports.long_rows([stay]))
    whole, early = (predictor.predict(stay, hours=cut).mortality_probability for cut in (48, 12))
    bundle = json.dumps(exports.parameters_of(exports.bundle_of(stay), as_of=exports.time_of(48)))
    parts = (table, exports.as_csv(exports.patient_rows([stay])))
    head = '--b\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'
    form = "".join(f"{head}{part}\r\n" for part in parts) + "--b--\r\n"

    def sent(path: str, body: str, media: str = "application/json") -> bytes:
        return post(path, body, media, _KEY)

    yield Case(sent("/predict", text), 200, whole), 38
    yield Case(sent("/predict?hours=12&include=draws", text), 200, early), 8
    yield Case(sent("/predict?include=trajectory,observations", text), 200, whole), 1
    yield Case(sent("/predict?include=drivers", text), 200, whole), 0.2
    yield Case(sent("/predict/batch", f'{{"stays": [{text}, 7]}}'), 200, whole), 2
    yield Case(sent("/fhir/$predict", bundle), 200, whole), 0.5
    upload = sent("/predict/file", form, "multipart/form-data; boundary=b")
    yield Case(upload, 200 if stay.observations else 422, whole), 0.3  # no rows make no stay
    for request, status in (
        (sent("/predict", text[:-9]), 422),
        (sent("/predict", '{"hourly": {"HR": [NaN, 1e999]}}'), 422),
        (sent("/predict", "[" * 5000), 422),
        (sent("/predict?hours=-1", text), 422),
        (sent("/predict", table[:900], "text/csv"), 422),
        (sent("/fhir/$predict", bundle[:400]), 422),
        (sent("/cds-services/icu-mortality", "{}"), 401),
        (sent("/predict", text, "text/plain"), 415),
        (sent("/nowhere", text), 404),
        (post("/predict", text, key="wrong"), 401),
        (sent("/predict", "").replace(b"h: 0", b"h: 99999999\r\nConnection: close"), 413),
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
    ):
        yield Case(request, status), 4
    for request in (sent("/predict", text), sent("/predict", text)[:-9]):
        yield Case(request, None), 1


def _is_right(reply: Reply, case: Case, name: str) -> bool:
    if reply.status != 200 or case.risk is None:
        return reply.status == case.status
    answer: dict[str, Any] = json.loads(reply.body)
    if "resourceType" in answer:
        percent = answer["prediction"][0].get("probabilityDecimal", 100 * case.risk)  # or deferred
        stay_id, risk = answer["encounter"]["reference"].partition("/")[2], percent / 100
    else:
        answer = answer.get("results", [answer])[0]
        stay_id, risk = answer["id"], answer["mortality_probability"]
    return stay_id == name and abs(risk - case.risk) < 1e-4
