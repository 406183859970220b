"""The model under LitServe. Its one argument is the port."""

import sys

import litserve

from benchmarks.speed.peer_model import BATCH, WORKERS, Model


class Api(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.model = Model()

    def decode_request(self, request: dict) -> str:
        return request["stays"][0]

    def batch(self, inputs: list[str]) -> list[str]:
        return inputs

    def predict(self, requests: list[str]) -> list[dict]:
        return self.model(requests)

    def encode_response(self, answer: dict) -> list[dict]:
        return [answer]


if __name__ == "__main__":
    api = Api(max_batch_size=BATCH, batch_timeout=0 if WORKERS == 1 else 0.001)
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=WORKERS, fast_queue=True)
    server.run("127.0.0.1", sys.argv[1], log_level="warning", generate_client_file=False)
