"""The parts of the API's description that FastAPI cannot see, as routes read their own bodies."""

from typing import Any

from fastapi import FastAPI

from demur.api.bodies import CSV, JSON
from demur.api.examples import RECORD, STAY
from demur.api.schemas import BatchRequest, Errors

DESCRIPTION = """\
Predicts death in hospital from an ICU patient's first 48 hours, and says when not to trust the
answer.

**Research software. It is not a medical device, and never a ground for limiting treatment.**
"""
_SCHEMAS = "#/components/schemas/"


def error(description: str) -> dict[str, Any]:
    return {"model": Errors, "description": description}


def _body(model: str, example: object, **other_types: object) -> dict[str, Any]:
    content = {JSON: {"schema": {"$ref": _SCHEMAS + model}, "example": example}, **other_types}
    return {"requestBody": {"required": True, "content": content}}


STAY_BODY = _body("StayRequest", STAY, **{CSV: {"schema": {"type": "string"}, "example": RECORD}})
BATCH_BODY = _body("BatchRequest", {"stays": [STAY]})
ERRORS: dict[int | str, dict[str, Any]] = {
    413: error("The body is too large"),
    415: error("The media type is not one of those listed"),
    422: error("The request is malformed"),
    503: error("The queue is full. `Retry-After` says how many seconds to wait"),
}


def add_request_schemas(app: FastAPI) -> None:
    """Put the request models among the components."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        batch = BatchRequest.model_json_schema(ref_template=_SCHEMAS + "{model}")
        document = generate()
        document["components"]["schemas"] |= batch.pop("$defs") | {"BatchRequest": batch}
        return document

    app.openapi = openapi  # type: ignore[method-assign]
