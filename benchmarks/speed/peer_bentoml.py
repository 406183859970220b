"""The model under BentoML, with its adaptive batching."""

import bentoml

from benchmarks.speed.peer_model import BATCH, WORKERS, Model


@bentoml.service(workers=WORKERS, logging={"access": {"enabled": False}})
class Peer:
    def __init__(self) -> None:
        self.model = Model()

    @bentoml.api(batchable=True, max_batch_size=BATCH, max_latency_ms=30_000)
    def predict(self, stays: list[str]) -> list[dict]:
        return self.model(stays)
