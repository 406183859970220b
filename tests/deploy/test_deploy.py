import json
import subprocess

import yaml

from demur.api.app import create_app
from demur.api.service import Service
from tests.made_up import ROOT
from tests.programs import free_port, program, running, serving, wait_for


def composed(*overrides):
    files = [f"--file={name}" for name in ("docker-compose.yml", *overrides)]
    command = [program("docker-compose"), *files, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


def test_compose_publishes_on_loopback_and_asks_for_a_gpu_only_with_the_override():
    services, with_gpu = composed(), composed("docker-compose.gpu.yml")["demur"]
    assert [port["host_ip"] for one in services.values() for port in one["ports"]] == [
        "127.0.0.1"
    ] * 2
    assert "deploy" not in services["demur"]
    assert with_gpu["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert with_gpu["build"]["args"]["DEVICE"] == "cuda"


def test_the_dockerfile_passes_hadolint():
    result = subprocess.run(
        [program("hadolint"), ROOT / "Dockerfile"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "")


def test_prometheus_scrapes_the_service_with_the_shipped_settings(small, tmp_path):
    prometheus, port = program("prometheus"), free_port()
    settings = yaml.safe_load((ROOT / "deploy" / "prometheus.yml").read_text())
    [targets] = settings["scrape_configs"][0]["static_configs"]
    assert targets["targets"] == ["demur:8000"]  # its name in the compose network

    with serving(create_app(Service(small, 10))) as service:
        service.post("/predict", json={})
        targets["targets"] = [f"127.0.0.1:{service.base_url.port}"]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
        command = [
            prometheus,
            f"--config.file={tmp_path / 'prometheus.yml'}",
            f"--storage.tsdb.path={tmp_path / 'data'}",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        with running(command, port, ready="/-/ready") as client:
            query = {"query": "sum(demur_predictions_total)"}
            [result] = wait_for(
                lambda: client.get("/api/v1/query", params=query).json()["data"]["result"]
            )
    assert result["value"][1] == "1"
