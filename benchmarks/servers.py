"""Real servers on loopback, for the tests and the benchmarks alike."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

import httpx
import psutil

Result = TypeVar("Result")

DEMUR = str(Path(sys.executable).with_name("demur"))
DEPLOY = Path(__file__).parents[1] / "deploy"


def find(name: str) -> str | None:
    """Find a program on the PATH, or where Debian keeps its servers."""
    folders = [
        os.environ["PATH"],
        "/usr/sbin",
        *map(str, Path("/usr/lib").glob("postgresql/*/bin")),
    ]
    return shutil.which(name, path=os.pathsep.join(folders))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition: Callable[[], Result], seconds: float = 180) -> Result:
    """Return the first true result of `condition`. A server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        time.sleep(0.1)
    raise TimeoutError("gave up waiting")


def client_for(port: int, scheme: str = "http", **options: Any) -> httpx.Client:
    url = f"{scheme}://127.0.0.1:{port}"
    return httpx.Client(base_url=url, timeout=120, trust_env=False, **options)


class Server:
    """A process that can be killed and started again. A `with` block starts and ends it."""

    def __init__(
        self,
        command: Sequence[object],
        port: int,
        log: Path,
        ready: str | Callable[[], bool] = "/health/ready",
        **options: Any,
    ) -> None:
        self.port, self.log, self.client = port, log, client_for(port)
        self._command, self._ready, self._options = list(map(str, command)), ready, options

    def __enter__(self) -> Self:
        try:
            return self.start().wait()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.client.close()
        family = self.family()
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(20)
        self.kill(family)

    def start(self) -> Self:
        with self.log.open("a") as file:
            self.process = subprocess.Popen(
                self._command, stdout=file, stderr=file, **self._options
            )
        return self

    def wait(self) -> Self:
        ready = self._ready
        answers = ready if callable(ready) else lambda: self.client.get(ready).is_success
        wait_for(lambda: self.process.poll() is not None or answers(), 300)
        if self.process.poll() is not None:
            raise RuntimeError(f"{self._command[0]} did not start:\n{self.log.read_text()}")
        return self

    def family(self) -> list[psutil.Process]:
        """The process, and all that it has started."""
        if self.process.poll() is not None:
            return []
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def kill(self, family: list[psutil.Process] | None = None) -> None:
        """`kill -9`, as when the machine is lost."""
        for member in (family := family or self.family()):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()
        wait_for(lambda: not any(map(is_alive, family)))

    def megabytes(self) -> float:
        return sum(member.memory_info().rss for member in self.family()) / 1e6


def demur(scratch: Path, *arguments: object, **settings: object) -> Server:
    """Run `demur serve`. Each of `settings` is a DEMUR_* variable."""
    port = free_port()
    environment = os.environ | {f"DEMUR_{key.upper()}": str(one) for key, one in settings.items()}
    environment["TMPDIR"] = str(scratch)  # what a killed server leaves behind goes with the rest
    command = [DEMUR, "serve", "--port", port, *arguments]
    return Server(command, port, scratch / f"demur-{port}.log", env=environment)


@contextmanager
def postgresql() -> Iterator[tuple[Server, str]]:
    """Give a new database's server, and its URL."""
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None  # it refuses to be root
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        data, options = Path(folder, "data"), {"user": user, "cwd": folder}
        create = [
            find("initdb"),
            "--no-sync",
            "--auth=trust",
            "--encoding=UTF8",
            "-U",
            "demur",
            data,
        ]
        subprocess.run(create, check=True, capture_output=True, **options)
        probe = [find("pg_isready"), "--quiet", "--host=127.0.0.1", f"--port={port}"]
        command = [find("postgres"), "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]

        def answers() -> bool:
            return subprocess.run(probe).returncode == 0

        with Server(command, port, Path(folder, "log"), answers, **options) as server:
            yield server, f"postgresql://demur@127.0.0.1:{port}/postgres"


def nginx(scratch: Path, replicas: Sequence[Server]) -> Server:
    """Run the shipped nginx.conf in front of two replicas."""
    port, text = free_port(), (DEPLOY / "nginx.conf").read_text()
    for place, replica in enumerate(replicas, 1):
        text = text.replace(f"demur-{place}:8000", f"127.0.0.1:{replica.port}")
    text = text.replace("listen 8080", f"listen 127.0.0.1:{port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    head = "daemon off; pid nginx.pid; events {}"
    (scratch / "nginx.conf").write_text(f"{head} http {{ access_log off; {folders}\n{text}}}")
    command = [find("nginx"), "-p", scratch, "-c", "nginx.conf", "-e", "stderr"]
    return Server(command, port, scratch / "nginx.log")


def prometheus(scratch: Path, target: int, edit: Callable[[str], str] = str) -> Server:
    """Run the shipped settings and rules, scraping every second. `edit` may change the rules."""
    port, shipped = free_port(), DEPLOY / "prometheus"
    settings = (shipped / "prometheus.yml").read_text().replace("15s", "1s")
    (scratch / "prometheus.yml").write_text(settings.replace("demur:8000", f"127.0.0.1:{target}"))
    (scratch / "alerts.yml").write_text(edit((shipped / "alerts.yml").read_text()))
    command = [
        find("prometheus"),
        f"--config.file={scratch / 'prometheus.yml'}",
        f"--storage.tsdb.path={scratch / 'series'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    return Server(command, port, scratch / "prometheus.log", "/-/ready")


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
