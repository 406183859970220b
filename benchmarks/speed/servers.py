"""Starting demur or a peer on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from demur.engine.fused_engine import usable_cores

DEMUR = ".venv/bin/demur"  # as it is installed for users, and not among the peers' libraries
_START_SECONDS = 300


class Setup(NamedTuple):
    server: str
    engine: str
    workers: int
    batch: int = 32


@contextmanager
def started(setup: Setup, scratch: Path) -> Iterator[tuple[str, int]]:
    """Give the server's address and its process id, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    bento = "benchmarks.speed.peer_bentoml:Peer"
    command, ready = {
        "demur": ([DEMUR, "serve", f"--workers={setup.workers}", "--port", port], "health/ready"),
        "LitServe": ([sys.executable, "-m", "benchmarks.speed.peer_litserve", port], "health"),
        "BentoML": (
            [sys.executable, "-m", "bentoml", "serve", bento, "--host=127.0.0.1", "--port", port],
            "readyz",
        ),
    }[setup.server]
    settings = setup._asdict() | {"threads": max(1, usable_cores() // setup.workers)}
    environment = os.environ | {f"PEER_{key.upper()}": str(one) for key, one in settings.items()}
    environment |= {"BENTOML_DO_NOT_TRACK": "True", "BENTOML_HOME": str(scratch / "bentoml")}
    url, log = f"http://127.0.0.1:{port}", scratch / "server.log"
    with log.open("w") as file:
        options = {"stdout": file, "stderr": file, "start_new_session": True}
        process = subprocess.Popen(command, env=environment, **options)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(f"{url}/{ready}"):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{setup} did not start:\n{log.read_text()}")
            time.sleep(0.5)
        yield url, process.pid
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            process.terminate()
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False
