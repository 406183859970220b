"""`demur serve` as a process."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.programs import DEMUR, free_port, running, wait_for


def test_two_workers_share_settings_and_exact_totals_through_a_restart(small_model, tmp_path):
    port, log = free_port(), tmp_path / "log"
    settings = {"DEMUR_MODEL": str(small_model), "DEMUR_RISK_THRESHOLD": "0.4", "DEMUR_DRAWS": "9"}
    command = [DEMUR, "serve", "--port", port, "--workers", 2, "--draws", 5]

    def started(count):
        return log.read_text().count("Application startup complete") == count

    def ask(_):
        url = f"http://127.0.0.1:{port}/predict"  # each on a connection of its own
        answer = httpx.post(url, json={"id": "Zq7marker"}, trust_env=False, timeout=60).json()
        return answer["risk_threshold"], answer["model"]["name"], answer["model"]["draws"]

    with (
        log.open("w") as file,
        running(command, port, env=os.environ | settings, stdout=file, stderr=file),
        ThreadPoolExecutor(8) as pool,
    ):
        wait_for(lambda: started(2))
        answers = list(pool.map(ask, range(40)))
        os.kill(
            int(re.search(r"Started server process \[(\d+)", log.read_text())[1]), signal.SIGKILL
        )
        wait_for(lambda: started(3))
        answers += pool.map(ask, range(40))
        metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text

    assert set(answers) == {(0.4, "small", 5)}
    assert 'demur_predictions_total{risk="deferred"} 80.0' in metrics
    assert "Zq7marker" not in log.read_text()
