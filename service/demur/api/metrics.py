"""What Prometheus scrapes. Every label's value comes from a fixed set, never from a request."""

import os
import time
from collections import Counter as Tally
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from demur.risk.prediction import Prediction, ReasonCode
from demur.risk.predictor import Predictor
from demur.risk.reference import ALEATORIC_EDGES, EPISTEMIC_EDGES, PROBABILITY_EDGES
from demur.stays.clean import CleanStay

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # the variable that says where workers keep their counts
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_STAYS = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    """One app's metrics. With several workers, any of them reports the totals of all."""

    def __init__(self, predictor: Predictor) -> None:
        self._registry = registry = CollectorRegistry()

        def histogram(name: str, meaning: str, edges: tuple[float, ...]) -> Histogram:
            return Histogram(f"demur_{name}", meaning, buckets=edges, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"demur_{name}_total", meaning, labels, registry=registry)

        self._probability = histogram("mortality_probability", "Of each answer", PROBABILITY_EDGES)
        self._aleatoric = histogram("aleatoric_variance", "Of each answer", ALEATORIC_EDGES)
        self._epistemic = histogram("epistemic_variance", "Of each answer", EPISTEMIC_EDGES)
        self._batch_size = histogram("batch_size", "Stays scored together", _STAYS)
        self.duration = histogram("request_duration_seconds", "Of prediction requests", _SECONDS)
        self.requests = counter("requests", "Prediction requests", "route", "status")
        self._predictions = counter("predictions", "Answers: low, high or deferred", "risk")
        self._deferrals = counter("deferrals", "Reasons given for deferring", "reason")
        present = counter("variable_present", "Stays with a usable value", "variable")
        self._dropped = counter("values_dropped", "Values left out", "variable", "reason")
        self.queue_depth = Gauge(
            "demur_queue_depth", "Stays that wait", registry=registry, multiprocess_mode="livesum"
        )
        engine = predictor.scorer.engine
        labels = predictor.model.model_dump() | {
            "device": engine.device.type,
            "engine": engine.name,
        }
        info = Gauge(
            "demur_model_info", "The model", labels, registry=registry, multiprocess_mode="livemax"
        )
        info.labels(**labels).set(1)

        # A series that starts at 0 lets `rate` see its first rise.
        for series, values in (
            (self._predictions, ("low", "high", "deferred")),
            (self._deferrals, get_args(ReasonCode)),
        ):
            for value in values:
                series.labels(value)
        self._present = {
            index: present.labels(variable.name)
            for index, variable in enumerate(predictor.variables)
            if variable.kind != "unused"
        }

    def observe(self, stays: Sequence[CleanStay], predictions: Sequence[Prediction]) -> None:
        """Count one batch."""
        self._batch_size.observe(len(stays))
        for index, count in Tally(chain.from_iterable(stay.series for stay in stays)).items():
            self._present[index].inc(count)
        for stay, prediction in zip(stays, predictions, strict=True):
            self._observe_one(stay, prediction)

    def _observe_one(self, stay: CleanStay, prediction: Prediction) -> None:
        self._probability.observe(prediction.mortality_probability)
        self._aleatoric.observe(prediction.aleatoric_variance)
        self._epistemic.observe(prediction.epistemic_variance)
        self._predictions.labels(prediction.risk or "deferred").inc()
        for reason in prediction.defer_reasons:
            self._deferrals.labels(reason.code).inc()
        for (code, name), count in stay.dropped.items():
            self._dropped.labels("other" if code == "unknown_name" else name, code).inc(count)

    def exposition(self) -> bytes:
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        _forget_dead_workers(Path(os.environ[SHARED_FOLDER]))
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


class Timing:
    """Middleware that counts and times the prediction requests, the refused ones too."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: tuple[str, ...]) -> None:
        self.app, self.metrics, self.routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if route not in self.routes:
            await self.app(scope, receive, send)
            return
        start = time.perf_counter()

        async def observing(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.metrics.duration.observe(time.perf_counter() - start)
                self.metrics.requests.labels(route, message["status"]).inc()
            await send(message)

        await self.app(scope, receive, observing)


def _forget_dead_workers(folder: Path) -> None:
    """Drop the gauges of workers that are gone. Their counts stay, so that totals are exact."""
    for pid in {int(file.stem.rpartition("_")[2]) for file in folder.glob("gauge_live*.db")}:
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            mark_process_dead(pid)  # type: ignore[no-untyped-call]
