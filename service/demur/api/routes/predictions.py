"""The routes."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from demur.api import openapi
from demur.api.bodies import JSON, read_job, read_jobs
from demur.api.errors import FAILED, RefusalError, failure
from demur.api.schemas import MAX_BATCH, BatchAnswer, Health, Limits, ModelDescription, Options
from demur.api.service import Service
from demur.risk.prediction import Prediction
from demur.risk.predictor import Job
from demur.stays.files import MAX_BYTES, Failure
from demur.stays.stay import MAX_OBSERVATIONS

PREDICTION_ROUTES = ("/predict", "/predict/batch")


def prediction_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Predictions"], responses=openapi.ERRORS)

    @router.post("/predict", response_model=Prediction, openapi_extra=openapi.STAY_BODY)
    async def predict(request: Request, options: Annotated[Options, Query()]) -> Response:
        """Score one stay, sent as JSON or as a PhysioNet 2012 record."""
        [result] = await service.score([await read_job(request, service.predictor, options)])
        return failure() if isinstance(result, Exception) else _json(result)

    @router.post("/predict/batch", response_model=BatchAnswer, openapi_extra=openapi.BATCH_BODY)
    async def predict_batch(request: Request, options: Annotated[Options, Query()]) -> Response:
        """Score many stays. A bad one yields `id` and `error` in its place."""
        entries = await read_jobs(request, service.predictor, options)
        scored = iter(await service.score([entry for entry in entries if isinstance(entry, Job)]))

        def result_of(job: Job) -> Prediction | Failure:
            result = next(scored)
            return Failure(job.stay.id, FAILED) if isinstance(result, Exception) else result

        results = [result_of(entry) if isinstance(entry, Job) else entry for entry in entries]
        return _json(BatchAnswer(results=results))

    return router


def operation_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Operations"])

    @router.get("/model")
    async def model() -> ModelDescription:
        """Describe the model: its variables, thresholds, origin and measured quality."""
        predictor = service.predictor
        manifest, engine = predictor.checkpoint.manifest, predictor.scorer.engine
        return ModelDescription(
            **predictor.model.model_dump(),
            device=engine.device.type,
            engine=engine.name,
            thresholds=predictor.thresholds,
            rules=manifest.guards,
            limits=Limits(
                body_bytes=MAX_BYTES,
                observations_per_stay=MAX_OBSERVATIONS,
                stays_per_batch=MAX_BATCH,
                queued_stays=service.queue_size,
            ),
            network=manifest.network,
            provenance=manifest.provenance,
            quality=manifest.quality,
            variables=manifest.variables,
        )

    @router.get("/health/live")
    async def live() -> Health:
        """Answer for as long as the process runs."""
        return Health(status="live")

    @router.get("/health/ready", responses={503: openapi.error("Not warmed up, or stopping")})
    async def ready() -> Health:
        """Answer 200 once a warm-up prediction has succeeded."""
        if not service.ready:
            raise RefusalError(503, "not_ready", "the model is not ready")
        return Health(status="ready")

    @router.get(
        "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
    )
    def metrics() -> Response:
        """Give the metrics, in Prometheus's text format."""
        return Response(service.metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @router.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    return router


def _json(answer: BaseModel) -> Response:
    return Response(answer.model_dump_json(), media_type=JSON)
