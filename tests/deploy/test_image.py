"""The Dockerfile's own commands, replayed without Docker in a new virtual environment.

They build a wheel and install it away from the checkout, so this checks the wheel too.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.servers import Server, free_port
from tests.made_up import EXAMPLES, ROOT

pytestmark = pytest.mark.skipif(
    not os.environ.get("DEMUR_TEST_ALL"), reason="installs torch again: set DEMUR_TEST_ALL"
)


def test_the_images_commands_install_and_start_the_service(tmp_path, shipped):
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    text = text.replace("/opt/demur", str(tmp_path / "venv"))
    build, final = (
        re.findall(r"^([A-Z]+) +(.*)", stage, re.M) for stage in text.split("\nFROM ")[1:]
    )
    source, port = tmp_path / "src", free_port()
    source.mkdir()
    python = str(Path(sys.base_prefix, "bin"))
    environment = os.environ | {"DEVICE": "cpu", "PATH": f"{python}:{os.environ['PATH']}"}
    for name in ("PYTHONPATH", "VIRTUAL_ENV"):
        environment.pop(name, None)

    for instruction, rest in build:
        if instruction == "RUN":
            subprocess.run(rest, shell=True, check=True, cwd=source, env=environment)
        elif instruction == "COPY":
            *names, target = rest.split()
            for path in (ROOT / name for name in names):
                (shutil.copytree if path.is_dir() else shutil.copy)(path, source / target)
    shutil.rmtree(source)

    final = dict(final)
    exported = f"export {final['ENV']}; env -0"
    lines = subprocess.check_output(exported, shell=True, env=environment, text=True).split("\0")
    environment = dict(line.split("=", 1) for line in lines if line)
    environment |= {"DEMUR_HOST": "127.0.0.1", "DEMUR_PORT": str(port), "DEMUR_RECORD": "record.db"}
    command = json.loads(final["ENTRYPOINT"]) + json.loads(final["CMD"])
    check = json.loads(final["HEALTHCHECK"].partition("CMD ")[2])
    assert shutil.which("demur", path=environment["PATH"]).startswith(str(tmp_path))

    with Server(command, port, tmp_path / "log", env=environment, cwd=tmp_path) as server:
        answer = server.client.post(
            "/predict", content=(EXAMPLES / "sepsis.json").read_bytes()
        ).json()
        assert (answer["risk"], answer["model"]["version"]) == ("high", shipped.model.version)
        assert subprocess.run(check, env=environment).returncode == 0
        assert "<main>" in server.client.get("/").text
        assert server.client.get("/ward/main.js").is_success
        assert "prediction_id" in answer
    assert list(Path(final["VOLUME"]).rglob("*run_groups*"))
    assert subprocess.run(check, env=environment, capture_output=True).returncode == 1

    training = ["demur", "train", "stays", "--outcomes", "outcomes", "--out", "out"]
    refusal = subprocess.run(
        training, env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert "`train` extra" in refusal.stderr
