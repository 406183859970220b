"""`demur serve`"""

from typing import Annotated

from typer import Context

from demur.cli import options
from demur.cli.options import setting
from demur.errors import refusing


def serve(
    context: Context,
    model: options.Model = None,
    host: Annotated[str, setting("HOST", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, setting("PORT", "The port to listen on.")] = 8000,
    device: options.Device = "auto",
    draws: options.Draws = None,
    workers: Annotated[int, setting("WORKERS", "Processes, each with its own model.")] = 1,
    threads: Annotated[
        int | None,
        setting("THREADS", "For each worker's engine.", show_default="its share of the cores"),
    ] = None,
    queue_size: Annotated[int, setting("QUEUE_SIZE", "Stays that may wait in a worker.")] = 2048,
    risk_threshold: options.Risk = None,
    uncertain_threshold: options.Uncertain = None,
    high_variance_threshold: options.HighVariance = None,
    unfamiliar_threshold: options.Unfamiliar = None,
) -> None:
    """Run the HTTP service."""
    from demur.api import server
    from demur.api.settings import Settings

    with refusing():
        settings = Settings(**context.params)
    server.serve(settings)
