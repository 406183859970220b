"""The FastAPI app."""

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

import demur
from demur.api import openapi
from demur.api.errors import add_error_handlers
from demur.api.metrics import Timing
from demur.api.routes import PREDICTION_ROUTES, operation_routes, prediction_routes
from demur.api.service import Service


def create_app(service: Service) -> FastAPI:
    """Build the app. Its docs page loads nothing from outside, as a hospital's network needs."""
    app = FastAPIOffline(
        title="demur",
        version=demur.__version__,
        description=openapi.DESCRIPTION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
        generate_unique_id_function=lambda route: route.name,
        lifespan=lambda _: service.running(),
    )
    app.include_router(prediction_routes(service))
    app.include_router(operation_routes(service))
    openapi.add_request_schemas(app)
    add_error_handlers(app)
    app.add_middleware(Timing, service.metrics, PREDICTION_ROUTES)
    return app
