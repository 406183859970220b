"""Running the app under uvicorn, in one process or several."""

import logging
import os
from functools import partial
from tempfile import TemporaryDirectory

import torch
import uvicorn
from fastapi import FastAPI

from demur.api.app import create_app
from demur.api.examples import STAY
from demur.api.metrics import SHARED_FOLDER
from demur.api.service import Service
from demur.api.settings import Settings
from demur.engine.fused_engine import usable_cores
from demur.stays.request import parse_request

log = logging.getLogger(__name__)

_WORKER_START_SECONDS = 60  # importing torch on a busy machine takes longer than uvicorn's 5


def serve(settings: Settings) -> None:
    """Serve until a signal ends it. A bad checkpoint or device raises before the port is opened."""
    # No access log: a client may put anything in a URL.
    run = partial(uvicorn.run, host=settings.host, port=settings.port, access_log=False)
    if settings.workers == 1:
        run(app_for(settings), workers=1)
        return
    settings.predictor().predict(parse_request(STAY))  # compiles once, for all the workers
    torch.cuda.empty_cache()
    with TemporaryDirectory(prefix="demur-metrics-") as folder:
        os.environ.update(settings.as_environment() | {SHARED_FOLDER: folder})
        run(
            f"{__name__}:{app_for.__name__}",
            factory=True,
            workers=settings.workers,
            timeout_worker_healthcheck=_WORKER_START_SECONDS,
        )


def app_for(settings: Settings | None = None) -> FastAPI:
    """Load the model and build the app. A worker finds its settings in the environment."""
    settings = settings or Settings()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s:     %(message)s")
    torch.set_num_threads(settings.threads or max(1, usable_cores() // settings.workers))
    predictor = settings.predictor()
    model, device = predictor.model, predictor.scorer.engine.device
    log.info("Loaded %s %s, with %d draws, on %s", model.name, model.version, model.draws, device)
    return create_app(Service(predictor, settings.queue_size))
