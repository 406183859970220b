"""Real programs and servers for the tests to run against, all on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn

DEMUR = str(Path(sys.executable).with_name("demur"))


def lacking(what):
    """Skip for want of something, unless DEMUR_TEST_ALL says that nothing may be left out."""
    (pytest.fail if os.environ.get("DEMUR_TEST_ALL") else pytest.skip)(f"needs {what}")


def program(name):
    return shutil.which(name) or lacking(f"{name} on the PATH")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=120):
    """Return the first true result of `condition`. A server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except httpx.TransportError:
            pass
        time.sleep(0.05)
    pytest.fail("gave up waiting")


def client_for(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)


@contextmanager
def running(command, port, ready="/health/ready", **options):
    """Run a server as a process. Give a client, with the process as its `process`."""
    with (
        subprocess.Popen(list(map(str, command)), **options) as process,
        client_for(port) as client,
    ):
        try:
            wait_for(lambda: process.poll() is not None or client.get(ready).is_success)
            assert process.poll() is None, "the server did not start"
            client.process = process
            yield client
        finally:
            process.terminate()


@contextmanager
def serving(app):
    """Run an app under uvicorn in a thread, so that a test can reach inside it."""
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, access_log=False))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_for(lambda: server.started)
        with client_for(port) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()
