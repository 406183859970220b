"""Replays stays under a real Prometheus, and sends glucose in mmol/L from half way on."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import exports, servers
from benchmarks.speed.workload import request_of
from demur import Stay

SPEED = 60  # so a minute in the rules is a second here
_MINUTES = {"m": 1, "h": 60, "d": 1440}


class Fired(NamedTuple):
    before: set[str]
    after: dict[str, float]  # each alert, with the rules' minutes from the switch until it fired


def switch_glucose(stays: Sequence[Stay], scratch: Path, seconds: float) -> Fired:
    half = len(stays) // 2
    bodies = [request_of(_in_mmol(stay) if at >= half else stay) for at, stay in enumerate(stays)]
    fired, switched = Fired(set(), {}), None
    with (
        servers.demur(scratch) as service,
        servers.prometheus(scratch, service.port, _faster) as watcher,
    ):

        def holds(query: str) -> bool:
            found = watcher.client.get("/api/v1/query", params={"query": query})
            return bool(found.json()["data"]["result"])

        # Prometheus takes five seconds to find its target, which at this speed is an outage.
        servers.wait_for(lambda: holds("up == 1 unless on () ALERTS"))
        start = time.monotonic()
        for at, body in enumerate(bodies):
            time.sleep(max(0, start + seconds * at / len(bodies) - time.monotonic()))
            switched = time.monotonic() if at == half else switched
            service.client.post("/predict", content=body).raise_for_status()
            alerts = (
                watcher.client.get("/api/v1/alerts").json()["data"]["alerts"]
                if at % 20 == 0
                else []
            )
            for labels in (alert["labels"] for alert in alerts if alert["state"] == "firing"):
                name = " ".join(filter(None, (labels["alertname"], labels.get("variable"))))
                if switched:
                    fired.after.setdefault(name, (time.monotonic() - switched) * SPEED / 60)
                else:
                    fired.before.add(name)
    return fired


def _in_mmol(stay: Stay) -> Stay:
    """The values change and no unit is sent, as after a change in the laboratory's system."""
    changed = [exports.in_si(one) if one.name == "Glucose" else one for one in stay.observations]
    return replace(stay, observations=changed)


def _faster(rules: str) -> str:
    def shortened(found: re.Match[str]) -> str:
        return f"{found[1]}{int(found[2]) * _MINUTES[found[3]] * 60 // SPEED}s"

    return re.sub(r"(\[|for: |offset )([0-9]+)([mhd])", shortened, rules)
