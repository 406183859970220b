"""The predictor behind a queue. Knows no HTTP."""

import gc
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from demur.api.batcher import Batcher
from demur.api.examples import STAY
from demur.api.metrics import Metrics
from demur.risk.prediction import Prediction
from demur.risk.predictor import Job, Predictor
from demur.stays.request import parse_request

_TRAJECTORY_COST = 3  # in stays


class Service:
    """Scores the stays of concurrent requests together, and counts what it answers."""

    def __init__(self, predictor: Predictor, queue_size: int) -> None:
        self.predictor = predictor
        self.metrics = Metrics(predictor)
        self.queue_size = queue_size
        self.ready = False
        self._batcher = Batcher(
            self._score_batch,
            batch_size=predictor.scorer.batch_size,
            queue_size=queue_size,
            cost=self._cost,
            on_depth=self.metrics.queue_depth.set,
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Warm up, and serve for as long as the block lasts."""
        async with self._batcher.running():
            job = self.predictor.prepare(parse_request(STAY), None, ["trajectory"])
            if isinstance(failure := (await self._batcher.submit([job]))[0], Exception):
                raise failure
            gc.freeze()  # or each full collection stalls requests to walk torch and numba
            self.ready = True
            try:
                yield
            finally:
                self.ready = False

    async def score(self, jobs: Sequence[Job]) -> list[Prediction | Exception]:
        """Return each job's answer, or the exception that it alone caused.

        Raises:
            QueueFullError: None of the jobs was taken.
        """
        return await self._batcher.submit(jobs)

    def _score_batch(self, jobs: Sequence[Job]) -> list[Prediction]:
        predictions = self.predictor.score(jobs)
        if self.ready:  # the warm-up is no patient
            self.metrics.observe([job.stay for job in jobs], predictions)
        return predictions

    def _cost(self, job: Job) -> int:
        if "drivers" in job.include:  # they score the stay again twice for each variable
            return self.predictor.scorer.batch_size
        if "trajectory" not in job.include:
            return 1
        causal = self.predictor.checkpoint.manifest.network.causal
        return _TRAJECTORY_COST if causal else job.stay.steps
