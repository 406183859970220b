"""Time and memory against the size of the input: denser stays, and more of them."""

import os
import subprocess
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import demur
from benchmarks.speed.servers import DEMUR
from benchmarks.speed.workload import first_stays, in_turns, request_of
from demur.stays.request import read_request


def measure(data: Path) -> dict:
    predictor, stays = demur.load(device="cpu"), first_stays(data, 101)
    usual = sorted(stays, key=lambda stay: len(stay.observations))[len(stays) // 2]

    def answer(request: str) -> None:
        predictor.predict(read_request(request)).model_dump_json()

    denser = {times: _denser(usual, times) for times in (1, 10, 100)}
    requests = {times: request_of(stay) for times, stay in denser.items()}
    seconds = in_turns({times: partial(answer, one) for times, one in requests.items()}, 15)
    results = {}
    for times, request in requests.items():
        tracemalloc.start()
        answer(request)
        name = f"One stay of {len(denser[times].observations):,} observations"
        results[name] = seconds[times], tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    for times in (1, 10):
        results[f"`demur predict`, {4000 * times:,} stays"] = _command(
            [data / "set-b.tar.gz"] * times
        )
    return results


def _denser(stay: demur.Stay, times: int) -> demur.Stay:
    """Chart each value again and again, a second apart, and not quite the same."""
    observations = [
        one._replace(hour=abs(one.hour - copy / 3600), value=one.value * (1 + copy % 3 / 1000))
        if one.name != "MechVent"
        else one._replace(hour=abs(one.hour - copy / 3600))
        for one in stay.observations
        for copy in range(times)
    ]
    return replace(stay, observations=observations)


def _command(paths: list[Path]) -> tuple[float, float]:
    """Return the CPU seconds of `demur predict`, and its most resident megabytes."""
    command = [DEMUR, "predict", *paths, "--format", "jsonl"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise RuntimeError("demur predict failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
