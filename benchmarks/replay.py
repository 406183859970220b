"""Posts every record of an archive to a fresh service, and compares with `demur predict`."""

import json
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import typer

from benchmarks.servers import DEMUR, demur

_FIGURES = ("mortality_probability", "aleatoric_variance", "epistemic_variance")


class Replay(NamedTuple):
    records: int
    errors: int
    largest_difference: float  # in the probability, a variance or the interval
    other_differences: int  # answers that differ in anything else, such as a reason or a notice
    requests_a_second: float


def replay(archive: Path, clients: int, every: int = 1) -> Replay:
    with tarfile.open(archive) as packed:
        records = [file.read() for member in packed if (file := packed.extractfile(member))][
            ::every
        ]
    with (
        TemporaryDirectory() as scratch,
        demur(Path(scratch)) as server,
        ThreadPoolExecutor(clients) as pool,
    ):
        client = server.client
        client.headers["content-type"] = "text/csv"
        start = time.perf_counter()
        responses = list(pool.map(lambda record: client.post("/predict", content=record), records))
        seconds = time.perf_counter() - start
        (folder := Path(scratch, "records")).mkdir()
        for at, record in enumerate(records):
            (folder / f"{at:06}.txt").write_bytes(record)
        command = [DEMUR, "predict", folder, "--format", "jsonl"]
        lines = subprocess.check_output(command).splitlines()

    pairs = [
        (_split(response.json()), _split(json.loads(line)))
        for response, line in zip(responses, lines, strict=True)
        if response.is_success
    ]
    return Replay(
        records=len(records),
        errors=len(records) - len(pairs),
        largest_difference=max(
            abs(a - b) for ours, theirs in pairs for a, b in zip(ours[0], theirs[0], strict=True)
        ),
        other_differences=sum(ours[1] != theirs[1] for ours, theirs in pairs),
        requests_a_second=round(len(records) / seconds),
    )


def _split(answer: dict[str, Any]) -> tuple[list[float], dict[str, Any]]:
    """Part the figures, which may differ in their last digits, from what must be equal."""
    figures = [*map(answer.pop, _FIGURES), *answer.pop("interval")]
    for reason in answer["defer_reasons"]:
        del reason["value"]
    return figures, answer


def main(archive: Path, clients: int = 16) -> None:
    """ARCHIVE is a .tar.gz of challenge records, such as set B."""
    print(replay(archive, clients))


if __name__ == "__main__":
    typer.run(main)
